from pathlib import Path

import pytest

from cfbench.config.data import DataSettings
from cfbench.data.readers.reader import load_records
from tests.data.samples import (
    EXPECTED_RATINGS,
    TIMESTAMPED_ROWS,
    make_column_settings,
    write_rows,
)
from tests.support import load_test_dataset


@pytest.mark.parametrize("column_indices", [(0, 1, 2), (0, 1, 2, 3), (0, 1), (0, 1, 3)])
def test_sequential_user_ids_are_not_row_numbers(column_indices):
    rows = [
        [(user, *row[1:])[index] for index in column_indices]
        for user, row in enumerate(TIMESTAMPED_ROWS, 5)
    ]
    dataset = load_test_dataset(
        write_rows(rows), feedback="explicit" if 2 in column_indices else "implicit"
    )
    assert dataset.user_ids.to_pylist() == [str(user) for user in range(5, 125)]


def test_assumed_column_order_is_reported(cli):
    write_rows(TIMESTAMPED_ROWS)
    user, item, rating, _ = TIMESTAMPED_ROWS[0]
    for command in (["init"], ["fit", "mode", "-o", "model.cfb", "--data"]):
        stderr = cli(*command, "file.csv").err
        assert (
            f"assumed. Its first row is user '{user}', item '{item}', rating '{rating}'" in stderr
        )
    assert "assumed" in cli.run("data: file.csv\nmodels: [mode]").err
    assert not load_test_dataset("file.csv", **make_column_settings(1, 2, 3, 4)).notes


def test_three_column_positions_ignore_the_fourth_column():
    assert (
        load_test_dataset(write_rows(TIMESTAMPED_ROWS), **make_column_settings(1, 2, 3)).timestamps
        is None
    )


@pytest.mark.parametrize("column_indices", [(0, 1), (0, 1, 2), (0, 1, 3), (0, 1, 2, 3)])
def test_headerless_pairs_keep_their_timestamps(column_indices):
    path = Path(write_rows([[row[index] for index in column_indices] for row in TIMESTAMPED_ROWS]))
    records = load_records(path, DataSettings(path=path), "user", "item")
    assert [records.get_id_pair(row) for row in range(120)] == [row[:2] for row in EXPECTED_RATINGS]
    times = records.timestamps and records.timestamps.interpretations[0].tolist()
    assert times == ([row[3] for row in TIMESTAMPED_ROWS] if 3 in column_indices else None)
