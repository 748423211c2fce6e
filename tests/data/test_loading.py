from pathlib import Path

import pytest
import yaml

import cfbench
from cfbench.config.data import DataSettings
from cfbench.config.split import PredefinedSplit
from cfbench.config.yaml_loader import read_yaml, to_yaml
from cfbench.data.loading import load_dataset
from tests.data.samples import (
    HEADER,
    ROWS,
    TIMESTAMPED_ROWS,
    pivot_rows,
    write_rows,
)
from tests.support import load_test_dataset


def test_init_writes_data_options_to_the_config(cli):
    write_rows(pivot_rows(ROWS, -1))
    assert "--missing -1" in cli.run_refused("init", "file.csv", "--layout", "matrix")
    cli("init", "file.csv", "--layout", "matrix", "--missing", "-1", "--scale", "1,5")
    section = yaml.safe_load(Path("configs/file.yaml").read_text("utf-8"))["data"]
    assert section == {"path": "../file.csv", "layout": "matrix", "scale": [1, 5], "missing": [-1]}
    assert "LOW,HIGH" in cli.run_refused("init", "file.csv", "--scale", "5")


@pytest.mark.parametrize("id_format", ["{}.0", "00{}"])
def test_id_format_mismatch_between_train_and_test_is_rejected(id_format):
    write_rows([HEADER[:3], *((id_format.format(u), i, r) for u, i, r in ROWS[::2])], "train.csv")
    split = PredefinedSplit(kind="predefined", test=write_rows([HEADER[:3], *ROWS[1::2]]))
    with pytest.raises(cfbench.InputError, match=rf"'{id_format.format(1)}', and file.csv has '1'"):
        load_dataset(DataSettings(path="train.csv"), split)


@pytest.mark.parametrize("null", ["null", "~", ""])
def test_null_time_column_survives_a_yaml_round_trip(null):
    write_rows([HEADER, *TIMESTAMPED_ROWS])
    settings = DataSettings.from_raw(
        read_yaml(Path(write_rows(f"path: file.csv\ncolumns:\n  time: {null}", "a.yaml"))), ""
    )
    assert settings == DataSettings(path="file.csv", columns={"time": None})
    for original, has_timestamps in [(settings, False), (DataSettings(path="file.csv"), True)]:
        for exclude_defaults in (True, False):
            dumped = original.model_dump(
                mode="json", exclude_defaults=exclude_defaults, exclude_none=True
            )
            reloaded = DataSettings.from_raw(
                read_yaml(Path(write_rows(to_yaml(dumped), "b.yaml"))), ""
            )
            assert (load_dataset(reloaded).timestamps is not None) == has_timestamps


def test_published_datasets_load_with_default_settings(find_real_data):
    for name in ["ml-100k.data", "movietweetings-100k.dat"]:
        assert len(load_test_dataset(find_real_data(name))) == 100_000
    pairs = {f"{n}-train.csv": f"{n}-test.csv" for n in ("douban", "flixster", "yahoo")}
    for train, test in {**pairs, "u1.base": "u1.test"}.items():
        split = PredefinedSplit(kind="predefined", test=find_real_data(f"published/{test}"))
        dataset = load_dataset(DataSettings(path=find_real_data(f"published/{train}")), split)
        assert not any(dataset.dropped_counts.values())
