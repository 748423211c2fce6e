"""Compiled kernels: SIMD intrinsics and the on-disk cache."""

import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

from cfbench._compute import simd
from cfbench._compute.jit import jit_kernel
from cfbench._compute.simd import (
    SIMD_WIDTH,
    load_vector,
    prefetch_address,
    select_if_greater,
    sqrt,
    store_vector,
    sum_lanes,
    zeros,
)
from tests.support import CFBENCH_COMMAND, ROOT


@jit_kernel
def apply_simd_operations(a, b, out, totals):
    for row in range(len(a)):
        sums = zeros()
        for column in range(0, a.shape[1], SIMD_WIDTH):
            x, y = load_vector(a, row, column), load_vector(b, row, column)
            prefetch_address(a, row, column)
            sums += x * y
            sums -= 0.5 * x
            store_vector(
                out, row, column, select_if_greater(x - y, 0.25, -1) + sqrt(x * x + 1) / (3 - y) * 2
            )
        totals[row] = sum_lanes(sums)


@pytest.mark.parametrize("width", [1, 16, 17, 100])
def test_simd_operations_match_numpy(width):
    a, b, out = (simd.allocate_padded_matrix(7, width) for _ in range(3))
    assert (a.shape[1] % SIMD_WIDTH, a.ctypes.data % 64) == (0, 0)
    a[:], b[:] = np.random.default_rng(width).uniform(-1, 1, (2, *a.shape))
    a[0, 0] = np.nan
    apply_simd_operations(a, b, out, totals := np.empty(7))
    expected = np.where(a - b <= 0.25, -1, a - b) + np.sqrt(a * a + 1) / (3 - b) * 2
    np.testing.assert_allclose(out, expected, atol=1e-6)
    np.testing.assert_allclose(totals, (a * b - 0.5 * a).sum(axis=1), atol=1e-5)


@pytest.mark.parametrize("suffix", ["nbc", "nbi"])
def test_corrupt_cache_file_is_recompiled_and_rewritten(ratings, suffix):
    Path("e.yaml").write_text("data: ratings.csv\nmodels: [co-clustering]")

    def run_and_detect_compilation():
        environment = {**os.environ, "NUMBA_CACHE_DIR": "cache"}
        completed = subprocess.run(
            [*CFBENCH_COMMAND, "run", "e.yaml"], env=environment, capture_output=True
        )
        assert completed.returncode == 0, completed.stderr
        return b"Compiling" in completed.stderr

    assert run_and_detect_compilation()
    [file] = Path("cache").rglob(f"*.{suffix}")
    file.write_bytes(b"")
    assert (run_and_detect_compilation(), run_and_detect_compilation()) == (True, False)


def test_exceeded_disk_quota_only_disables_caching(monkeypatch):
    def raise_os_error(*_):
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    monkeypatch.setattr(numba.core.caching.IndexDataCacheFile, "save", raise_os_error)
    assert jit_kernel(lambda x: x + 1)(1) == 2


def test_cache_file_name_depends_on_the_cpu():
    program = (
        "from cfbench.retrieval.top_k import select_top_k_dense\n"
        "print(select_top_k_dense.__qualname__)"
    )
    names = {
        subprocess.check_output([sys.executable, "-c", program], env=os.environ | cpu_environment)
        for cpu_environment in ({}, {"NUMBA_CPU_NAME": "generic"})
    }
    assert len(names) == 2


@pytest.mark.skipif(sys.platform == "win32", reason="relies on POSIX cache directories")
def test_run_succeeds_without_a_writable_cache_directory(ratings):
    shutil.copytree(ROOT / "cfbench", "site/cfbench", ignore=shutil.ignore_patterns("__pycache__"))
    # A regular file at each cache directory's path blocks root too, unlike permissions.
    for package in Path("site").rglob("__init__.py"):
        package.with_name("__pycache__").touch()
    Path("e.yaml").write_text("data: ratings.csv\nmodels: [slope-one]")
    unwritable_path = str(Path("ratings.csv/cache").absolute())
    cache_variables = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], unwritable_path)
    environment = {**os.environ, **cache_variables, "PYTHONPATH": "site"}
    completed = subprocess.run(
        [*CFBENCH_COMMAND, "run", "e.yaml"], env=environment, capture_output=True, text=True
    )
    assert completed.returncode == 0, completed.stderr
    assert "Compiling kernels" in completed.stderr
