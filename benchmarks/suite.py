"""The benchmarks. Each prints rows of one table."""

import csv
import json
import statistics
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.datasets import (
    CACHE_DIRECTORY,
    find_real_dataset,
    get_dataset_with_shape,
    get_synthetic_dataset,
    get_yelp_dump,
)
from benchmarks.measurement import Measurement, print_row, run_cfbench, run_job, run_python

SURPRISE_MODELS = [
    "normal", "baseline-als", "svd-sgd", "svdpp", "nmf", "nmf-biased", "knn-basic", "knn-means",
    "knn-baseline", "slope-one", "co-clustering",
]  # fmt: skip
STUDY_MODELS = [
    "mode",
    "baseline-mean",
    "baseline-regression",
    "svd-als1",
    "svd-als2",
    *SURPRISE_MODELS,
]
RANKERS = [
    "item-knn", "user-knn", "rp3beta", "ials", "bpr", "graph-filter", "softmax-mf", "ease",
    "auto-rank",
]  # fmt: skip
REAL_DATASETS = ["champaign.csv", "ml-100k.data", "ml-latest-small.csv", "movietweetings-100k.dat"]
OUTPUT_DIRECTORY = CACHE_DIRECTORY / "results"


def run_study(path, models=STUDY_MODELS, **options):
    """Run `models` on `path`. The score is svd-sgd's test RMSE, as in `run_peer`."""
    model_options = ["--models", ",".join(models)] if models else []
    run = run_cfbench(
        "run",
        "configs/champaign.yaml",
        "--data",
        path,
        *model_options,
        "--out",
        OUTPUT_DIRECTORY,
        **options,
    )
    row = next(line.split() for line in run.output.splitlines() if " svd-sgd  " in line)
    return run.with_score(float(row[3]))


def run_peer(path, *flags, **options):
    run = run_python("-m", "benchmarks.peers.study", path, *flags, **options)
    return run.with_score(
        float(next(line for line in run.output.splitlines() if "svd-sgd" in line).split()[-1])
    )


def benchmark_champaign():
    """The whole study on Champaign, its first run with an empty kernel cache, and its report."""
    path, peer_name = find_real_dataset("champaign.csv"), "the study's method"
    peer = run_peer(path, repeats=3)
    print_row(
        "16 models, Champaign",
        run_study(path, repeats=5),
        peer_name,
        peer,
        "6×, a third of the memory",
    )
    with tempfile.TemporaryDirectory() as empty_cache:
        print_row(
            "The same, first run ever",
            run_study(path, NUMBA_CACHE_DIR=empty_cache),
            peer_name,
            peer,
            "1×",
        )
    print_row(
        "The same, with the 3 ensembles", run_study(path, models=None, repeats=5), peer_name, peer
    )
    with tempfile.TemporaryDirectory() as output_directory:
        run_cfbench("run", "configs/champaign.yaml", "--data", path, "--out", output_directory)
        tuning = run_cfbench(
            "tune",
            "svd-als1",
            "--lambda-grid",
            "--data",
            path,
            "--out",
            output_directory,
            repeats=3,
        )
        print_row("`tune svd-als1 --lambda-grid`, Champaign", tuning)
        report = run_cfbench("report", output_directory, repeats=3)
        report_megabytes = Path(output_directory, "report.html").stat().st_size / 1e6
        print_row(
            f"`report`, Champaign ({report_megabytes:.2f} MB)",
            report,
            peer_name,
            peer.with_score(None),
            "1×, under 3 MB",
        )
    print_row("`--help`", run_cfbench("--help", repeats=5))


def benchmark_studies():
    """The 16 models as whole processes, at Cleveland's size and on MovieLens 100K."""
    path = get_synthetic_dataset("cleveland")
    peer, target = run_peer(path, "--surprise-only"), "25×, a twentieth of the memory"
    print_row(
        "16 models, Cleveland size",
        run_study(path, repeats=3),
        "Surprise's part alone",
        peer,
        target,
    )
    path = find_real_dataset("ml-100k.data")
    print_row(
        "16 models, MovieLens 100K",
        run_study(path, repeats=3),
        "the study's method",
        run_peer(path),
        "20×",
    )


def _compare_with_surprise(model_name, path, dataset_label):
    ours = run_job("time_cfbench_model", path, model_name, True)
    peer = run_job("time_surprise_model", path, model_name)
    print_row(f"{model_name}, {dataset_label}", ours, "Surprise", peer, "10×")


def benchmark_models():
    """Each Surprise model, to fit and to predict all rows."""
    for name in SURPRISE_MODELS:
        city_name = "Cleveland" if name.startswith("knn") else "Las Vegas"
        path = get_synthetic_dataset(city_name.lower().replace(" ", "-"))
        _compare_with_surprise(name, path, f"{city_name} size")


def benchmark_dense_models():
    """Each Surprise model on MovieLens 100K, to fit and to predict all rows."""
    path = find_real_dataset("ml-100k.data")
    for name in SURPRISE_MODELS:
        _compare_with_surprise(name, path, "MovieLens 100K")


def benchmark_factorisers():
    """Fits at Las Vegas size, against the fastest compiled libraries."""
    path = get_synthetic_dataset("las-vegas")
    ours = run_job("time_cfbench_model", path, "svd-sgd", False)
    print_row(
        "svd-sgd fit, Las Vegas size",
        ours,
        "Cornac MF, all cores",
        run_job("time_cornac_mf", path),
        "2×",
    )
    for name in ("svd-als1", "svd-als2"):
        ours, description = (
            run_job("time_cfbench_model", path, name, False),
            f"{name} fit, Las Vegas size",
        )
        # These jobs also fit cfbench's model, so their peak memory is not cmfrec's.
        cholesky, conjugate_gradient = (
            replace(run_job("time_cmfrec_als", path, name, use_cg), peak_megabytes=None)
            for use_cg in (False, True)
        )
        print_row(description, ours, "cmfrec, Cholesky", cholesky, "8×")
        print_row(
            description,
            ours,
            f"cmfrec, conjugate gradients, {conjugate_gradient.output} epochs",
            conjugate_gradient,
            "2×",
        )


def benchmark_full():
    """The 16 models at Las Vegas size and on all of Yelp."""
    las_vegas, full_yelp = (
        run_study(get_synthetic_dataset("las-vegas")),
        run_study(get_synthetic_dataset("full")),
    )
    print_row("16 models, Las Vegas size", las_vegas)
    ratio = full_yelp.seconds / 4_166_778 / (las_vegas.seconds / 1_280_896)
    print_row(
        f"16 models, Full size ({ratio:.2f}× Las Vegas' time per rating)",
        full_yelp,
        target="under 3 GB and 2×",
    )


def benchmark_dense():
    """The 16 models on 4 million ratings of 25,000 users and 8,000 items."""
    print_row(
        "16 models, 4 million dense ratings",
        run_study(get_dataset_with_shape(4_000_000, 25_000, 8000, 20, 1, 1.7)),
    )


def benchmark_grid():
    """A grid search over svd-sgd, on the same folds and cores. RMSE is the best trial's."""
    param_grid = {"n_factors": [20, 100], "lr_all": [0.002, 0.005], "reg_all": [0.02, 0.1, 0.4]}
    for name, path in [
        ("Champaign", find_real_dataset("champaign.csv")),
        ("MovieLens 100K", find_real_dataset("ml-100k.data")),
    ]:
        ours, peer = (
            run_job("time_cfbench_grid_search", path, param_grid),
            run_job("time_surprise_grid_search", path, param_grid),
        )
        print_row(f"12 × 3 fits of svd-sgd, {name}", ours, "Surprise's GridSearchCV", peer, "10×")


def benchmark_reading():
    """Reading ratings and importing Yelp's download, at two sizes ten times apart."""
    path = get_synthetic_dataset("full")
    ours, peer = run_job("time_cfbench_loading", path), run_job("time_surprise_loading", path)
    print_row(
        "Read and index 4.2 million ratings", ours, "Surprise's loader and trainset", peer, "3×"
    )
    smaller = run_job("time_cfbench_loading", get_dataset_with_shape(416_678, 111_789, 13_102))
    print_row("A tenth of that", smaller, "the whole", ours, "at most 12×")
    larger = run_job(
        "time_cfbench_loading", get_dataset_with_shape(41_667_780, 11_178_910, 1_310_250)
    )
    print_row("4.2 million ratings again", ours, "ten times as many", larger, "at most 12×")
    output_path, dump = CACHE_DIRECTORY / "imported.csv", get_yelp_dump(1_500_000)
    gigabytes = (dump / "review.json").stat().st_size / 1e9
    for description, cities in [("everything", []), ("one city", ["Reno"])]:
        flags = [argument for city in cities for argument in ("--city", city)]
        ours = run_cfbench("data", "yelp", dump, *flags, "-o", output_path, repeats=3)
        peer = replace(
            run_job("time_json_conversion", dump, CACHE_DIRECTORY / "looped.csv", *cities),
            peak_megabytes=None,
        )
        print_row(
            f"Import {gigabytes:.1f} GB of Yelp, {description}",
            ours,
            "a `json.loads` loop",
            peer,
            "2×",
        )
    print_row(
        "Import a tenth of that",
        run_cfbench("data", "yelp", get_yelp_dump(150_000), "-o", output_path, repeats=3),
    )


def _run_myfm_variants(path, seed=0):
    return {
        f"{'ordinal' if ordinal else 'regression'}{', implicit' * implicit}": run_job(
            "time_myfm", path, implicit, ordinal, seed
        )
        for implicit in (False, True)
        for ordinal in (False, True)
    }


def benchmark_bayesian():
    """bayesian-mf until it reaches the test RMSE of the best of four myFM settings."""
    for name in REAL_DATASETS:
        setting, peer = min(
            _run_myfm_variants(find_real_dataset(name)).items(), key=lambda pair: pair[1].score
        )
        ours = run_job("time_bayesian_mf_to_rmse", find_real_dataset(name), peer.score)
        description = f"bayesian-mf, {ours.output} sweeps, {Path(name).stem}"
        print_row(description, ours, f"myFM, {setting}", peer, "2×")


def benchmark_accuracy():
    """Test RMSE over five seeds, beside myFM's. It takes ten minutes or more."""
    print("\n| Set | Model | Seed 0 | Mean of 5 seeds |\n|---|---|--:|--:|")
    for name in REAL_DATASETS:
        by_seed = [_run_myfm_variants(find_real_dataset(name), seed) for seed in range(5)]
        scores = {
            f"myFM, {variant}": [runs[variant].score for runs in by_seed] for variant in by_seed[0]
        }
        scores = dict([min(scores.items(), key=lambda pair: sum(pair[1]))])
        for label in ("bayesian-mf", "auto"):
            scores[label] = _compute_test_rmse(find_real_dataset(name), label)
        for label, values in scores.items():
            cells = f"{values[0]:.4f} | {statistics.mean(values):.4f}"
            print(f"| {Path(name).stem} | {label} | {cells} |", flush=True)


def _compute_test_rmse(path, label):
    with tempfile.TemporaryDirectory() as output_directory:
        options = ["--seed", "0,1,2,3,4", "--models", label, "--out", output_directory]
        run_cfbench("run", "configs/best.yaml", "--data", path, *options)
        rows = csv.DictReader(
            next(Path(output_directory).glob("*/metrics.csv")).read_text().splitlines()
        )
        return [
            float(row["rmse"]) for row in rows if (row["model"], row["split"]) == (label, "test")
        ]


def benchmark_recommend():
    """Each user's top 10."""
    path, las_vegas_path = find_real_dataset("ml-100k.data"), get_synthetic_dataset("las-vegas")
    ours, peer = (
        run_job("time_cfbench_top_ten", path, "svd-sgd"),
        run_job("time_surprise_top_ten", path),
    )
    print_row("Top 10, svd-sgd, MovieLens 100K", ours, "Surprise's anti-testset", peer, "50×")
    ours, peer = (
        run_job("time_cfbench_top_ten", las_vegas_path, "svd-sgd"),
        run_job("time_matrix_products", 429_363, 20_434),
    )
    print_row(
        "Top 10, svd-sgd, Las Vegas size",
        ours,
        "the bare matrix products",
        peer,
        "0.33×, under 2 GB",
    )
    for name in [
        "popular", "baseline-als", "co-clustering", "slope-one", "knn-baseline",
        "knn-baseline by item", "ensemble-ridge", "ensemble-forest", "ensemble-stack",
    ]:  # fmt: skip
        print_row(f"Top 10, {name}, MovieLens 100K", run_job("time_cfbench_top_ten", path, name))
        print_row(
            "The same for 2,000 users at Las Vegas size",
            run_job("time_cfbench_top_ten", las_vegas_path, name, 2000),
        )


def benchmark_rankers():
    """Fitting and recommending on 10 million dense ratings, against implicit and irspack."""
    path, run_module_job = (
        get_synthetic_dataset("movielens-10m"),
        partial(run_job, module="ranker_jobs"),
    )
    for name, target in [("ials", "2×"), ("rp3beta", "2×"), ("ease", "1.5×")]:
        ours, description = (
            run_module_job("time_cfbench_fit", path, name),
            f"{name} fit, 6 million rows",
        )
        print_row(
            description, ours, "irspack", run_module_job("time_irspack_fit", path, name), target
        )
        if name == "ials":
            print_row(
                description,
                ours,
                "implicit",
                run_module_job("time_implicit_fit", path, name),
                target,
            )
    seconds = {
        key: Measurement(value)
        for key, value in json.loads(run_module_job("time_serving", path).output).items()
    }
    print_row(
        "Top 10 for all users, ials",
        seconds["all_users"],
        "implicit",
        seconds["peer_all_users"],
        "2×",
    )
    print_row(
        "`top` for one user, ials",
        seconds["single_user"],
        "implicit",
        seconds["peer_single_user"],
        "1×",
    )


def benchmark_list_baselines():
    """bpr, item-knn and single-user latency on Yelp2018, against implicit."""
    path, run_module_job = (
        find_real_dataset("lists/yelp2018-train.txt.gz"),
        partial(run_job, module="ranker_jobs"),
    )
    for name, repeats in [("bpr", 1), ("item-knn", 5)]:
        ours, peer = (
            run_module_job(job_name, path, name, repeats)
            for job_name in ("time_cfbench_fit", "time_implicit_fit")
        )
        print_row(f"{name} fit, Yelp2018", ours, "implicit", peer, "2×")
    for name in ("ials", "item-knn"):
        seconds = {
            key: Measurement(value)
            for key, value in json.loads(run_module_job("time_serving", path, name).output).items()
        }
        print_row(
            f"`top` for one user, {name}",
            seconds["single_user"],
            "implicit",
            seconds["peer_single_user"],
            "1×",
        )


def benchmark_growth(names=RANKERS):
    """Each ranker on 200,000 users and items, against itself on a tenth of the data."""
    run_module_job = partial(run_job, module="ranker_jobs")
    paths = [
        get_dataset_with_shape(20 * count, count, count, 5, 0.8, 1.2) for count in (20_000, 200_000)
    ]
    for name in names:
        small, large = (run_module_job("time_fit_and_top", path, name) for path in paths)
        print_row(f"{name} fit, 20,000 items", small, "200,000 items", large, "at most 15×")
        top_latency = Measurement(float(large.output))
        print_row(f"{name} `top` with a history, 200,000 items", top_latency, target="under 10 ms")


def benchmark_neighbours():
    """k-NN on 10 million dense ratings against LensKit's: to fit, and to predict the test rows."""
    path, run_module_job = (
        get_synthetic_dataset("movielens-10m"),
        partial(run_job, module="neighbour_jobs"),
    )
    for side in ("item", "user"):
        ours, peer = (
            run_module_job("time_cfbench_knn", path, side),
            run_module_job("time_lenskit_knn", path, side),
        )
        print_row(f"knn-means, {side}-based", ours, f"LensKit{peer.output}", peer, "2×")


def benchmark_agreement():
    """The rankers and the ranking metrics on MovieLens 100K, against irspack and implicit."""
    from benchmarks.agreement import compare_ranker_scores, compare_ranking_metrics

    path = find_real_dataset("ml-100k.data")
    for description, peer, difference in [
        *compare_ranker_scores(path),
        *compare_ranking_metrics(path),
    ]:
        print(f"| {description} | {peer} | they differ by {difference:.1e} |")


def benchmark_auto_full():
    """auto on all of Yelp."""
    arguments = [
        "--data",
        get_synthetic_dataset("full"),
        "--models",
        "auto",
        "--out",
        OUTPUT_DIRECTORY,
    ]
    print_row(
        "auto, Full size", run_cfbench("run", "configs/best.yaml", *arguments), target="under 6 GB"
    )


def benchmark_netflix_ratings():
    """Every model for ratings but user-based k-NN and auto, on 100 million ratings: 20 minutes."""
    _run_at_netflix_size("ratings")


def benchmark_netflix_lists():
    """Every ranker, on 100 million ratings: 20 minutes."""
    _run_at_netflix_size("lists")


def _run_at_netflix_size(name):
    with tempfile.TemporaryDirectory(dir=CACHE_DIRECTORY) as output_directory:
        options = ["--data", get_synthetic_dataset("netflix"), "--out", output_directory]
        run = run_cfbench("run", f"benchmarks/netflix-{name}.yaml", *options)
        print_row(f"100 million ratings: the models for {name}", run, target="under 12 GB")
        for file_name in ("timings.csv", "summary.md"):
            print(next(Path(output_directory).glob(f"*/{file_name}")).read_text())
