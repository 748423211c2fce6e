"""Test events must not affect fitting, tuning, or the lists that are made before them."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import cfbench
from cfbench.models import registry
from cfbench.models.spec import get_class_tags
from tests.support import DAY, FITTED_MODEL_NAMES, build_planned_split

START_TIME = pd.Timestamp("2021-01-01").timestamp()
EVENT_WEIGHTS = {"view": 1, "cart": 3, "purchase": 10}
# Split settings, each with an independent implementation of its test mask.
SPLITS = {
    "fractions": ({"kind": "temporal"}, lambda log: log.index >= len(log) * 0.76),
    "back-test": (
        {"kind": "temporal", "period": "10d", "folds": 2, "fold": 0},
        lambda log: log["time"] > log["time"].max() - 20 * DAY,
    ),
    "date": (
        {"kind": "temporal", "at": "2021-03-20"},
        lambda log: log["time"] >= START_TIME + 78 * DAY,
    ),
    "leave-last-out": (
        {"kind": "leave-last-out", "cv": True},
        lambda log: ~log.duplicated("user", keep="last") & log.duplicated("user"),
    ),
}
TUNING_GRIDS = {"baseline-als": {"bsl_options.reg_i": [1, 30]}, "ease": {"reg": [1, 100]}}


def generate_events(rng, count):
    items = (40 * rng.random(count) ** 2).astype(int)
    event_types = rng.choice(list(EVENT_WEIGHTS), count)
    return pd.DataFrame(
        {"item": items, "rating": 1 + items % 4 + rng.integers(2, size=count), "event": event_types}
    )


def run_and_collect_outputs(log, split, is_implicit, queries="per-user", omitted_names=()):
    model_classes = {name: registry.find_model_class(name) for name in FITTED_MODEL_NAMES}
    names = [
        name
        for name, model_class in model_classes.items()
        if (not get_class_tags(model_class).gives_ratings if is_implicit else name != "repeat")
        and (not issubclass(model_class, cfbench.Ensemble) or split.get("cv") or len(split) == 1)
        and not name.startswith(omitted_names)
    ]
    models = [
        {"name": name, "params": {"min_r2": -9} if name.startswith("ensemble") else {}}
        | ({"tune": {"grid": TUNING_GRIDS[name]}} if name in TUNING_GRIDS else {})
        for name in names
    ]
    data = {"feedback": "implicit", "events": EVENT_WEIGHTS} if is_implicit else {}
    if split["kind"] == "temporal":
        data |= {"min_user_ratings": 2, "min_item_ratings": 2}
    ranking = {"repeats": True, "events": ["cart", "purchase"]} if is_implicit else {}
    config = {
        "data": data,
        "split": split,
        "ranking": ranking | {"queries": queries},
        "models": models,
    }
    result = cfbench.run(config, data=log.drop(columns="rating" if is_implicit else "event"))
    assert not result.failures
    choices = [(model.remarks, model.fits) for model in result.runs[0].record.models]
    return choices, result.metrics.query("split != 'test'"), result.lists


@pytest.mark.parametrize("is_implicit", [False, True], ids=["ratings", "events"])
@pytest.mark.parametrize("split_name", SPLITS)
def test_test_events_do_not_affect_fitting_tuning_or_recommendations(
    split_name, is_implicit, short_auto_fit
):
    rng, (split, get_test_mask) = (
        np.random.default_rng([is_implicit, len(split_name)]),
        SPLITS[split_name],
    )
    times = START_TIME + np.sort(rng.integers(100 * DAY, size=700))
    log = generate_events(rng, 700).assign(user=rng.integers(60, size=700), time=times)
    perturbed, is_test = log.copy(), np.asarray(get_test_mask(log))
    replacements = generate_events(rng, 700)
    perturbed.loc[is_test, list(replacements)] = replacements.assign(
        item=replacements["item"] + 3, rating=replacements["rating"] + 2
    )[is_test]
    (choices, metrics, lists), (other_choices, other_metrics, other_lists) = (
        run_and_collect_outputs(frame, split, is_implicit) for frame in (log, perturbed)
    )
    assert choices == other_choices
    assert_frame_equal(metrics, other_metrics, check_exact=True)
    # Only users with a relevant test item get a list, and that set differs between the two logs.
    users = set(lists["user"]) & set(other_lists["user"])
    assert len(users) > 5
    first, second = (
        frame[frame["user"].isin(users)].sort_values(["model", "user", "rank"], ignore_index=True)
        for frame in (lists, other_lists)
    )
    assert len(first) == len(second)
    assert set(first["model"][first["item"] != second["item"]]) == set()


HOLDOUT = {"kind": "user-holdout", "cv": 0.2, "test": 0.3, "history": 0.5}
HISTORY_FILE = {"kind": "predefined", "history": "history.csv", "test": "test.csv"}
USES_CV = {"validation": "cv", "refit": True}
# The split, the kind of queries, and whether the data is implicit.
PROTOCOLS = {
    "held-out users' ratings": (HOLDOUT, "per-user", False),
    "held-out users' ratings, refit": (HOLDOUT | USES_CV, "per-user", False),
    "held-out users' events": (HOLDOUT, "per-event", True),
    "history file": (HISTORY_FILE, "per-user", True),
    "predefined sessions": ({"kind": "predefined", "test": "test.csv"}, "per-event", True),
    "back-test of ratings": ({"kind": "temporal", "period": "20d"}, "per-event", False),
    "fractions, refit": ({"kind": "temporal"} | USES_CV, "per-event", True),
    "last basket": ({"kind": "leave-last-out", "cv": True}, "per-event", True),
}
MODELS_WITHOUT_HISTORY = ("knn", "slope-one", "co-clustering")


@pytest.mark.parametrize("protocol_name", PROTOCOLS)
def test_targets_and_later_events_do_not_affect_a_list_a_fit_or_a_choice(
    protocol_name, short_auto_fit
):
    split, queries, is_implicit = PROTOCOLS[protocol_name]
    rng = np.random.default_rng(len(protocol_name))
    times = START_TIME + np.sort(rng.choice(100 * DAY, 900, replace=False))
    log = generate_events(rng, 900).assign(user=rng.integers(70, size=900), time=times)
    is_predefined = split["kind"] == "predefined"
    parts = build_planned_split(log.drop(columns="event"), HOLDOUT if is_predefined else split)
    test_rows, history_rows = np.sort(parts.event_rows.test), parts.event_rows.history
    # Each user's test events are replaced, from a random one on.
    query_numbers = log.loc[test_rows].groupby("user").cumcount()
    first_changes = rng.integers(3, size=70) * (
        queries == "per-event" and "basket" not in protocol_name
    )
    changed_rows = test_rows[query_numbers >= first_changes[log["user"][test_rows]]]
    perturbed, replacements = log.copy(), generate_events(rng, 900).loc[changed_rows]
    perturbed.loc[changed_rows, list(replacements)] = replacements.assign(
        item=replacements["item"] + 3
    )

    def collect_outputs(frame):
        if is_predefined:
            columns = frame.drop(columns="rating")
            columns.loc[test_rows].to_csv("test.csv", index=False)
            columns.loc[history_rows].to_csv("history.csv", index=False)
            frame = frame.loc[parts.event_rows.train]
        # In an ensemble, `normal` draws by a folded-in user's position among the queries.
        omitted_names = (*MODELS_WITHOUT_HISTORY, "ensemble" if "refit" in split else "normal")
        choices, metrics, lists = run_and_collect_outputs(
            frame, split, is_implicit, queries, omitted_names
        )
        lists = lists.assign(query=lists.get("query", 0))
        by_query = lists.groupby(["model", "user", "query"])["item"].agg(tuple)
        return choices, metrics, by_query

    (choices, metrics, lists), (other_choices, other_metrics, other_lists) = map(
        collect_outputs, (log, perturbed)
    )
    assert choices == other_choices
    assert_frame_equal(metrics, other_metrics, check_exact=True)
    both = pd.concat({"first": lists, "second": other_lists}, axis=1, join="inner").reset_index()
    is_different = both["first"] != both["second"]
    is_earlier = both["query"] <= first_changes[both["user"].astype(int)]
    assert both["user"][is_earlier].nunique() > 5
    assert set(both["model"][is_earlier & is_different]) == set()
    # A later query does see the changed events, which are in its history.
    assert is_different.any() == first_changes.any()
