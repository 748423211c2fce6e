import argparse
import compileall

from benchmarks import auto_rank, commands, default_scores, protocols, suite
from benchmarks.datasets import CACHE_DIRECTORY, MissingDataError
from benchmarks.measurement import ROOT, TABLE_HEADER, run_cfbench

DEFAULT_BENCHMARKS = [
    suite.benchmark_champaign,
    suite.benchmark_studies,
    suite.benchmark_models,
    suite.benchmark_dense_models,
    suite.benchmark_factorisers,
    suite.benchmark_full,
    suite.benchmark_dense,
    suite.benchmark_grid,
    suite.benchmark_reading,
    suite.benchmark_recommend,
    suite.benchmark_rankers,
    suite.benchmark_list_baselines,
    suite.benchmark_neighbours,
    suite.benchmark_agreement,
    commands.benchmark_everyday,
]
OPTIONAL_BENCHMARKS = [
    auto_rank.benchmark_top_n,
    auto_rank.benchmark_next_item,
    auto_rank.benchmark_next_item_serving,
    auto_rank.benchmark_back_tests,
    auto_rank.benchmark_long_log,
    protocols.benchmark_sessions,
    protocols.benchmark_cornac_vaecf,
    protocols.benchmark_cornac_sasrec,
    protocols.benchmark_cornac_tifuknn,
    suite.benchmark_growth,
    suite.benchmark_bayesian,
    suite.benchmark_auto_full,
    suite.benchmark_netflix_ratings,
    suite.benchmark_netflix_lists,
    suite.benchmark_accuracy,
    default_scores.benchmark_ratings_by_time,
    default_scores.benchmark_default_lists,
]
BENCHMARKS = {
    function.__name__.removeprefix("benchmark_"): function
    for function in DEFAULT_BENCHMARKS + OPTIONAL_BENCHMARKS
}

parser = argparse.ArgumentParser(
    prog="python -m benchmarks",
    description="\n".join(f"{name}: {function.__doc__}" for name, function in BENCHMARKS.items()),
    formatter_class=argparse.RawDescriptionHelpFormatter,
)
parser.add_argument(
    "names", nargs="*", help=f"by default, all but the last {len(OPTIONAL_BENCHMARKS)}"
)
names = parser.parse_args().names or list(BENCHMARKS)[: len(DEFAULT_BENCHMARKS)]
if unknown := set(names) - set(BENCHMARKS):
    parser.error(f"unknown benchmarks: {', '.join(unknown)}")

# Warm up: compile the bytecode and kernels, as an install and a first run do.
compileall.compile_dir(ROOT / "cfbench", quiet=1)
run_cfbench("run", "configs/champaign.yaml", "--out", CACHE_DIRECTORY / "results")
print(TABLE_HEADER)
for name in names:
    try:
        BENCHMARKS[name]()
    except MissingDataError as reason:
        print(f"| {name}: skipped, {reason} |")
