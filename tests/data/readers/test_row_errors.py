import subprocess
from pathlib import Path

from tests.data.samples import (
    HEADER,
    ROWS,
    get_load_error,
    write_rows,
)
from tests.support import CFBENCH_COMMAND


def test_error_counts_invalid_rows_by_cause():
    invalid_rows = [
        (1, 20, "good"),
        (1, 21, "bad"),
        (1, 22, ""),
        ("", 23, 1),
        (1, 24),
        (1, 25, 3, 4),
    ]
    assert "2 such rows, among 6 invalid" in get_load_error(
        write_rows([HEADER[:3], *ROWS, *invalid_rows])
    )
    assert "only such row, among 6 invalid" in get_load_error(
        write_rows([HEADER[:3], *ROWS, *invalid_rows[::-1]])
    )


def test_invalid_row_exits_a_subprocess_with_status_2():
    write_rows([HEADER[:3], (1, 1, ""), *ROWS])
    assert (
        subprocess.run([*CFBENCH_COMMAND, "data", "info", "file.csv"], check=False).returncode == 2
    )


def test_short_row_with_a_leading_space_is_reported_by_line():
    rows = "".join(f"{user} {user + 10} 3\n" for user in range(9))
    Path("ratings.txt").write_text(f"user item rating\n{rows} 18 4\n")
    assert "line 11: the row has too few values" in get_load_error("ratings.txt")
