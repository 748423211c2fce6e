"""Spelling suggestions for an unknown name."""

import pytest

from cfbench.errors import format_unknown_name

KNOWN_NAMES = [
    "mode",
    "normal",
    "nmf",
    "svd-sgd",
    "knn-basic",
    "ease",
    "ials",
    "k",
    "lr_all",
    "Seed",
]


@pytest.mark.parametrize(
    ("name", "expected"),
    [("svd_sgd", "svd-sgd"), ("nfm", "nmf"), ("kk", "k"), ("lr", "lr_all"), ("SED", "Seed")],
)
def test_misspelled_name_gets_a_suggestion(name, expected):
    assert f"Did you mean '{expected}'?" in format_unknown_name("name", name, KNOWN_NAMES)


@pytest.mark.parametrize("name", ["banana", "slim", "neumf2", "sasrec", "deep", "random", "vae"])
def test_unrelated_name_gets_no_suggestion(name):
    assert "Did you mean" not in format_unknown_name("name", name, KNOWN_NAMES)
