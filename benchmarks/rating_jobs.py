"""Rating jobs, each run in a subprocess by `run_job`. A job returns fields of `Measurement`.

Reading the data and importing libraries are not timed, for cfbench or for the peer.
"""

import csv
import json
import sys
from pathlib import Path

import numpy as np
import scipy.sparse
import surprise

import cfbench
from benchmarks.measurement import time_call
from benchmarks.peers import study
from cfbench._runtime.cache import enable_cache
from cfbench._runtime.context import open_task_context
from cfbench._runtime.resources import get_available_cores
from cfbench.config.data import DataSettings
from cfbench.config.experiment import ModelEntry
from cfbench.config.split import RatioSplit
from cfbench.data.loading import load_dataset
from cfbench.datasets.synthetic_ratings import DatasetShape, write_synthetic_dataset
from cfbench.execution.split_cache import SplitCache, SplitKey
from cfbench.models.spec import ModelSpec

CITIES = ("Tucson", "Tampa", "Reno", "Boise")


class RatingTask:
    def __init__(self, path, seed=0):
        self.dataset = dataset = load_dataset(DataSettings(path=path))
        split = SplitCache(dataset, RatioSplit(), None)[SplitKey(seed)]
        self.rows, self.all_pairs = split.get_rows_by_part(), split.pairs
        self.train, self.test = split.train, split.pairs.select_rows(split.test)

    def build_result(self, measurement, predictions):
        """Return the time and the test RMSE. The last rows of `predictions` are the test rows."""
        clipped = predictions[-len(self.test) :].clip(*self.train.scale)
        errors = clipped - self.dataset.values[self.rows.test]
        return {"seconds": measurement.seconds, "score": float(np.sqrt(np.mean(errors**2)))}


def build_model(name, seed=0, **params):
    return ModelSpec.from_entry(ModelEntry(name=name, label=name, params=params)).build_model(seed)


def fit_cfbench_model(split, name, predict_all=False, repeats=3, **params):
    def fit_and_predict():
        enable_cache(split.train)  # Reset, so that a repeat does not reuse the fitted baseline.
        model = build_model(name, **params)
        model.fit(split.train)
        return model, model.predict(split.all_pairs) if predict_all else None

    with open_task_context(name):
        fit_and_predict()  # Warm-up: loads the kernels.
        measurement, (model, _) = time_call(fit_and_predict, repeats)
        return model, split.build_result(measurement, model.predict(split.test))


def time_cfbench_model(path, name, predict_all, params=None):
    return fit_cfbench_model(RatingTask(path), name, predict_all, **(params or {}))[1]


def time_surprise_model(path, name):
    parts = study.read_and_split(path)
    trainset = study.build_trainset(parts[0])
    measurement, predictions = time_call(lambda: study.predict_with_surprise(name, trainset, parts))
    return {"seconds": measurement.seconds, "score": study.compute_rmse(parts[2], predictions[2])}


def predict_from_factors(pairs, offset, user_bias, item_bias, user_factors, item_factors):
    users, items = pairs.users.clip(0), pairs.items.clip(0)
    biases = cfbench.lookup(user_bias, pairs.users) + cfbench.lookup(item_bias, pairs.items)
    return (
        offset
        + biases
        + np.einsum("ij,ij->i", user_factors[users], item_factors[items]) * pairs.known
    )


def time_cornac_mf(path):
    import cornac

    split = RatingTask(path)
    train = split.train
    rows = list(zip(train.users.tolist(), train.items.tolist(), train.values.tolist(), strict=True))
    dataset = cornac.data.Dataset.from_uir(rows)
    # Cornac uses all cores only without a seed.
    settings = {"k": 100, "max_iter": 20, "learning_rate": 0.005, "lambda_reg": 0.02}
    measurement, mf = time_call(lambda: cornac.models.MF(**settings, verbose=False).fit(dataset), 3)
    state = (mf.global_mean, mf.u_biases, mf.i_biases, mf.u_factors, mf.i_factors)
    return split.build_result(measurement, predict_from_factors(split.test, *state))


def time_cmfrec_als(path, name, use_cg):
    """Time cmfrec's ALS; with `use_cg`, at the fewest epochs that reach cfbench's objective.

    For svd-als1, cmfrec fits the baseline's residuals, whose computation is not timed.
    """
    import cmfrec

    split, has_biases = RatingTask(path), name == "svd-als2"
    train, (cfbench_model, _) = split.train, fit_cfbench_model(split, name, repeats=1)
    state = (
        cfbench_model.offset,
        cfbench_model.user_bias,
        cfbench_model.item_bias,
        cfbench_model.user_factors,
        cfbench_model.item_factors,
    )
    baseline = cfbench_model.offset + (not has_biases) * (
        cfbench_model.user_bias[train.users] + cfbench_model.item_bias[train.items]
    )
    matrix = scipy.sparse.coo_matrix(
        (train.values - baseline, (train.users.copy(), train.items.copy()))
    )

    def compute_objective(state):
        penalty = sum(
            np.square(array, dtype=float).sum() for array in state[1 if has_biases else 3 :]
        )
        return np.square(predict_from_factors(train, *state) - train.values).sum() + 4 * penalty

    def fit_cmfrec(epoch_count):
        return cmfrec.CMF(
            k=100,
            lambda_=4.0,
            niter=epoch_count,
            use_cg=use_cg,
            finalize_chol=False,
            user_bias=has_biases,
            item_bias=has_biases,
            center=False,
            use_float=True,
            precompute_for_predictions=False,
            nthreads=get_available_cores(),
            verbose=False,
        ).fit(matrix)

    for epoch_count in range(1, 41) if use_cg else [5]:
        measurement, mf = time_call(
            lambda epoch_count=epoch_count: fit_cmfrec(epoch_count), 3 if use_cg else 1
        )
        peer_state = (
            cfbench_model.offset,
            *((mf.user_bias_, mf.item_bias_) if has_biases else state[1:3]),
            mf.A_,
            mf.B_,
        )
        if compute_objective(peer_state) <= compute_objective(state):
            break
    return {
        **split.build_result(measurement, predict_from_factors(split.test, *peer_state)),
        "output": str(epoch_count),
    }


def time_myfm(path, implicit, ordinal, seed=0):
    """Time myFM's fit alone, with 200 sweeps at rank 10."""
    import myfm

    split = RatingTask(path, seed)
    train, blocks, shapes = split.train, [], []
    for matrix, column_count in [(train.by_user, train.n_items), (train.by_item, train.n_users)]:
        feedback = matrix.to_scipy(matrix.broadcast_rows(matrix.row_lengths**-0.5), column_count)
        features = [scipy.sparse.eye(len(matrix)), *([feedback] if implicit else [])]
        shapes += [feature.shape[1] for feature in features]
        blocks.append(scipy.sparse.csr_matrix(scipy.sparse.hstack(features), dtype=float))
        blocks[-1].resize(len(matrix) + 1, blocks[-1].shape[1])  # a row of zeros for unknown ids

    def build_relation_blocks(pairs):
        sides = zip((pairs.users, pairs.items), blocks, strict=True)
        return [
            myfm.RelationBlock(np.where(indices < 0, block.shape[0] - 1, indices).tolist(), block)
            for indices, block in sides
        ]

    levels, level_indices = np.unique(train.values, return_inverse=True)
    model = (myfm.MyFMOrderedProbit if ordinal else myfm.MyFMRegressor)(rank=10, random_seed=seed)
    options = {
        "X_rel": build_relation_blocks(train),
        "n_iter": 200,
        "n_kept_samples": 195,
        "group_shapes": shapes,
    }
    measurement, _ = time_call(
        lambda: model.fit(None, level_indices if ordinal else train.values, **options)
    )
    if ordinal:
        return split.build_result(
            measurement, model.predict_proba(None, build_relation_blocks(split.test)) @ levels
        )
    return split.build_result(measurement, model.predict(None, build_relation_blocks(split.test)))


def time_bayesian_mf_to_rmse(path, rmse):
    """Time the first `n_sweeps` whose test RMSE is at most `rmse`, or else the largest."""
    split = RatingTask(path)
    for n_sweeps in (25, 50, 100, 200, 400):
        _, result = fit_cfbench_model(split, "bayesian-mf", n_sweeps=n_sweeps, repeats=1)
        if result["score"] <= rmse:
            break
    return {**result, "output": str(n_sweeps)}


def time_surprise_grid_search(path, grid):
    from surprise.model_selection import GridSearchCV, KFold

    data = surprise.Dataset.load_from_df(study.read_and_split(path)[0], surprise.Reader())
    search = GridSearchCV(
        surprise.SVD, grid, ["rmse"], KFold(3, shuffle=False), n_jobs=get_available_cores()
    )
    return {
        "seconds": time_call(lambda: search.fit(data))[0].seconds,
        "score": search.best_score["rmse"],
    }


def time_cfbench_grid_search(path, grid):
    """Time `cfbench.tune`, including loading the file and the two fits for the test scores."""
    cfbench.tune("svd-sgd", grid={"n_epochs": [1]}, data=path)
    measurement, result = time_call(lambda: cfbench.tune("svd-sgd", grid=grid, data=path), 3)
    return {"seconds": measurement.seconds, "score": result.trials["rmse_mean"].min()}


def time_surprise_loading(path):
    reader = surprise.Reader(line_format="user item rating", sep=",", skip_lines=1)
    return {
        "seconds": time_call(
            lambda: surprise.Dataset.load_from_file(path, reader).build_full_trainset()
        )[0].seconds
    }


def time_cfbench_loading(path):
    """Time loading `path` and indexing it by user and by item, as a Surprise trainset does."""

    def load_and_index():
        dataset = load_dataset(DataSettings(path=path))
        return SplitCache(dataset, RatioSplit(), None)[SplitKey(0, is_all_train=True)]

    return {"seconds": time_call(load_and_index, 3)[0].seconds}


def time_json_conversion(directory, output_path, *cities):
    def convert_reviews():
        with Path(directory, "business.json").open() as lines:
            selected_businesses = {
                business["business_id"]
                for business in map(json.loads, lines)
                if not cities or business["city"] in cities
            }
        with (
            Path(directory, "review.json").open() as lines,
            Path(output_path).open("w", newline="") as file,
        ):
            csv.writer(file).writerows(
                (review["user_id"], review["business_id"], review["stars"], review["date"])
                for review in map(json.loads, lines)
                if review["business_id"] in selected_businesses
            )

    return {"seconds": time_call(convert_reviews)[0].seconds}


def time_surprise_top_ten(path):
    """Time the anti-testset method of Surprise's FAQ, excluding the fit."""
    trainset = surprise.Dataset.load_from_file(
        path, surprise.Reader("ml-100k")
    ).build_full_trainset()
    algorithm = surprise.SVD(random_state=0).fit(trainset)

    def recommend_top_ten():
        by_user = {}
        for prediction in algorithm.test(trainset.build_anti_testset()):
            by_user.setdefault(prediction.uid, []).append((prediction.est, prediction.iid))
        return {user: sorted(scored, reverse=True)[:10] for user, scored in by_user.items()}

    return {"seconds": time_call(recommend_top_ten)[0].seconds}


def time_cfbench_top_ten(path, name, n_users=None):
    config = {"models": ["baseline-regression", "svd-sgd", "knn-baseline"]}
    params = {"sim_options.user_based": False} if name.endswith(" by item") else {}
    model = cfbench.fit(name.removesuffix(" by item"), config=config, data=path, params=params)
    users = n_users and model.user_ids[:: len(model.user_ids) // n_users][:n_users].to_pylist()
    model.recommend(model.user_ids[:1].to_pylist())
    repeats = 3 if len(model.user_ids) < 5000 else 1
    return {"seconds": time_call(lambda: model.recommend(users), repeats)[0].seconds}


def time_matrix_products(n_users, n_items):
    """Time the n_users × n_items product at rank 100, in blocks, with BLAS on every core."""
    user_factors, item_factors = (
        np.random.default_rng(0).random((n, 100), np.float32) for n in (n_users, n_items)
    )
    scores = np.empty((1024, n_items), np.float32)

    def multiply_blocks():
        for start in range(0, n_users, len(scores)):
            block = user_factors[start : start + len(scores)]
            np.matmul(block, item_factors.T, out=scores[: len(block)])

    return {"seconds": time_call(multiply_blocks)[0].seconds}


def write_dataset_with_shape(path, sizes):
    write_synthetic_dataset(Path(path), DatasetShape(*sizes), seed=1)
    return {}


def write_yelp_dump(directory, n_reviews):
    """Write a synthetic Yelp dump, with review lines of about 760 bytes as in the 2022 release."""
    Path(directory).mkdir()
    rng = np.random.default_rng(0)
    words = [
        "great",
        "food",
        "the",
        "and",
        'was "fine".',
        "service",
        "café",
        "again.\n\n",
        "I",
        "never",
    ]
    texts = [" ".join(rng.choice(words, word_count)) for word_count in rng.integers(10, 160, 1000)]
    with Path(directory, "business.json").open("w") as file:
        for index in range(150_000):
            business = {
                "business_id": f"{index:022}",
                "name": texts[index % 1000],
                "city": CITIES[index % 4],
            }
            file.write(json.dumps(business) + "\n")
    with Path(directory, "review.json").open("w") as file:
        for index, (user, business) in enumerate(rng.integers([2e6, 150_000], size=(n_reviews, 2))):
            review = {
                "review_id": f"{index:022}",
                "user_id": f"{user:022}",
                "business_id": f"{business:022}",
            }
            review |= {"stars": 1.0 + index % 5, "useful": 0, "funny": 0, "cool": 0}
            review |= {"text": texts[index % 1000], "date": "2018-07-07 22:09:11"}
            file.write(json.dumps(review, separators=(",", ":"), ensure_ascii=False) + "\n")
    return {}


if __name__ == "__main__":
    print("\n" + json.dumps(globals()[sys.argv[1]](*json.loads(sys.argv[2]))))
