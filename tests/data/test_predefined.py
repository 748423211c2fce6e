from pathlib import Path

import pytest

from cfbench.errors import InputError
from tests.support import IMPLICIT, build_planned_split

SPLIT = {"kind": "predefined", "test": "test.txt"}
RANKING = {"queries": "per-event", "repeats": True}
TRAIN = "user,item,time\na,x,2020-01-01\na,y,2020-01-03\nb,x,2020-01-02\n"


def load_files(train, test, data):
    Path("train.txt").write_text(train)
    Path("test.txt").write_text(test)
    return build_planned_split("train.txt", SPLIT, RANKING, data)


def test_later_event_may_repeat_a_pair_and_the_shared_users_are_noted():
    split = load_files(TRAIN, "user,item,time\na,x,2020-01-04\n", IMPLICIT)
    assert split.get_ranking_test_set().history_lengths.tolist() == [2]
    assert "such as 'a', are also in train.txt" in split.dataset.notes[-1]


@pytest.mark.parametrize(
    ("row", "expected_message"),
    [
        ("a,y,2020-01-03", "both hold user 'a' with item 'y'"),
        ("a,z,2020-01-02", "a later one at 2020-01-03 00:00 in train.txt"),
    ],
)
def test_test_event_that_is_not_after_train_is_refused(row, expected_message):
    with pytest.raises(InputError, match=expected_message):
        load_files(TRAIN, f"user,item,time\n{row}\n", IMPLICIT)


def test_test_sequences_that_include_the_training_sequences_are_refused():
    train, data = "a x y\nb y z\n", {"layout": "sequences"}
    with pytest.raises(InputError, match="starts with their whole line"):
        load_files(train, "b y z x\na x y z\nc x y\n", data)
    assert len(load_files(train, "a x y z\nb x\n", data).get_ranking_test_set()) == 4


def test_file_without_times_is_named():
    with pytest.raises(InputError, match=r"has times, but in test\.txt, it has no time column"):
        load_files(TRAIN, "user,item\nc,x\n", IMPLICIT)


def test_history_after_the_test_rows_is_noted():
    Path("history.txt").write_text("user,item,time\nc,x,2020-01-05\n")
    Path("test.txt").write_text("user,item,time\nc,y,2020-01-04\n")
    Path("train.txt").write_text(TRAIN)
    split = build_planned_split("train.txt", SPLIT | {"history": "history.txt"}, {}, IMPLICIT)
    assert "not in time order" in split.dataset.notes[-1]


def test_results_name_per_event_queries_and_test_users_who_are_in_train(cli):
    Path("train.txt").write_text("a x y z\nb y z x\n")
    Path("test.txt").write_text("a y x\nc x z\n")
    data = "data: {path: train.txt, layout: sequences}"
    output = cli.run(f"{data}\nsplit: {SPLIT}\nranking: {RANKING}\nmodels: markov").out
    assert "1 test users are also in train" in " ".join(output.split())
    cli("report", "results", "--format", "latex")
    assert "each test basket" in Path("results/table.tex").read_text()
