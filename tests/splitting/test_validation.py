import pytest

from cfbench.splitting.validation import Validation
from tests.splitting.event_log import BACK_TEST, split_event_log, write_event_log


@pytest.fixture
def log():
    return write_event_log()


@pytest.mark.parametrize(
    ("split", "validation_starts"),
    [
        (BACK_TEST, [720, 600, 480]),
        ({"kind": "temporal", "train": 0.5, "test": 0.5}, [540, 486, 437]),
    ],
)
def test_temporal_validation_folds_step_back_from_the_end_of_train(log, split, validation_starts):
    outer = split_event_log(log, split)
    stop = len(outer.event_rows.train)
    for inner, start in zip(Validation.from_split(outer).splits(), validation_starts, strict=True):
        assert inner.event_rows.train.tolist() == [*range(start)]
        assert inner.event_rows.test.tolist() == [*range(start, stop)]
        stop = start


def test_validation_holds_out_each_users_last_item_or_a_tenth_of_train(log):
    outer = split_event_log(log, {"kind": "leave-last-out", "cv": True})
    expected = log.groupby("user").nth(-3).index
    assert next(Validation.from_split(outer).splits()).event_rows.test.tolist() == sorted(expected)
    outer = split_event_log(log, "random")
    for inner in Validation.from_split(outer).splits():
        assert {*inner.event_rows.train, *inner.event_rows.test} == set(outer.event_rows.train)
        assert len(inner.train) == pytest.approx(0.9 * len(outer.train), abs=1)
