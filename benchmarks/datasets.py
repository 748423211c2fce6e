"""Benchmark inputs. Generated data sets are cached in the temporary directory."""

import os
import tempfile
from pathlib import Path

from benchmarks.measurement import run_cfbench, run_job

CACHE_DIRECTORY = Path(tempfile.gettempdir(), "cfbench-benchmarks")


class MissingDataError(Exception):
    pass


def find_real_dataset(name):
    directory = os.environ.get("CFBENCH_TEST_DATA")
    if not directory or not Path(directory, name).exists():
        raise MissingDataError(f"needs {name} in the directory that CFBENCH_TEST_DATA names")
    return Path(directory, name).resolve()


def _get_or_create(name, create_file):
    path = CACHE_DIRECTORY / name
    if not path.exists():
        CACHE_DIRECTORY.mkdir(exist_ok=True)
        create_file(path)
    return path


def get_synthetic_dataset(preset_name):
    # Not seed 0, which the kernels were profiled on.
    return _get_or_create(
        f"{preset_name}.csv",
        lambda path: run_cfbench("data", "synth", "--like", preset_name, "--seed", 1, "-o", path),
    )


def get_dataset_with_shape(n_ratings, n_users, n_items, *shape_options):
    sizes = (n_ratings, n_users, n_items, *shape_options)
    return _get_or_create(
        f"{'-'.join(map(str, sizes))}.csv",
        lambda path: run_job("write_dataset_with_shape", path, sizes),
    )


def get_yelp_dump(n_reviews):
    return _get_or_create(
        f"yelp-{n_reviews}", lambda path: run_job("write_yelp_dump", path, n_reviews)
    )
