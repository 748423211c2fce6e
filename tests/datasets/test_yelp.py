import io
import json
import tarfile
import zipfile
from compression import zstd
from pathlib import Path

import pandas as pd
import pytest

from tests.data.samples import write_zip
from tests.support import ROOT, load_test_dataset, to_rows

BUSINESSES = pd.DataFrame(
    [
        ("b1", "St. Louis", "MO", "Restaurants, Pizza", 1),
        ("b2", " st.  louis ", "MO", "Books, Mags, Music & Video", 0),
        ("b3", "Saint Louis", "MO", None, 1),
        ("-b4", "Reno", "NV", "Pop-Up Restaurants", 1),
    ],
    columns=["business_id", "city", "state", "categories", "is_open"],
).assign(stars=3.5)

REVIEWS = pd.DataFrame(
    [
        (f"r{n}", f"u{n}", business, 1.0 + n % 5, 'Good, "really"\nand more', "2018-07-07 22:09:11")
        for n, business in enumerate(["b1", "b2", "b3", "-b4"] * 3)
    ],
    columns=["review_id", "user_id", "business_id", "stars", "text", "date"],
)


def to_json_lines(frame):
    return frame.to_json(orient="records", lines=True).encode()


def make_new_release():
    return {
        "yelp_academic_dataset_review.json": to_json_lines(REVIEWS),
        "yelp_academic_dataset_user.json": b"{}\n",
        "yelp_academic_dataset_business.json": to_json_lines(BUSINESSES),
    }


def make_old_release():
    businesses = BUSINESSES.assign(categories=BUSINESSES["categories"].str.split(", "))
    reviews = REVIEWS.assign(stars=REVIEWS["stars"].astype(int), date="2016-03-09")
    return {
        "dataset/business.json": to_json_lines(businesses),
        "dataset/review.json": to_json_lines(reviews),
    }


def make_csv_release():
    businesses = BUSINESSES.assign(categories=BUSINESSES["categories"].str.replace(", ", ";"))
    tables = {"yelp_business.csv": businesses, "yelp_review.csv": REVIEWS}
    return {name: table.to_csv(index=False).encode("utf-8-sig") for name, table in tables.items()}


def write_directory(files):
    for name, content in files.items():
        Path("yelp", name).parent.mkdir(parents=True, exist_ok=True)
        Path("yelp", name).write_bytes(content)
    return ["yelp"]


def write_files(files):
    write_directory(files)
    return [Path("yelp", name) for name in files if "user" not in name]


def write_tar(files):
    with tarfile.open("yelp_dataset.tar", "w:gz") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return ["yelp_dataset.tar"]


def write_zipped_tar(files):
    with zipfile.ZipFile("Yelp-JSON.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("__MACOSX/Yelp JSON/._yelp_dataset.tar", "not a tar")
        archive.write(*write_tar(files), "Yelp JSON/yelp_dataset.tar")
    return ["Yelp-JSON.zip"]


def run_import(cli, sources, *options):
    completed = cli("data", "yelp", *sources, *options, "-o", "out.csv")
    return {item for _, item, _ in to_rows(load_test_dataset("out.csv"))}, completed.err


def write_zip_per_file(files):
    return [
        write_zip({name: files[name]}, f"{Path(name).name}.zip")
        for name in files
        if "user" not in name
    ]


def write_zstandard_files(files):
    return write_directory(
        {f"{name}.zst": zstd.compress(content) for name, content in files.items()}
    )


def write_renamed_zip(files):
    return [Path(*write_zipped_tar(files)).rename("yelp-reviews.zip")]


@pytest.mark.parametrize(
    "write_sources",
    [
        write_directory,
        write_files,
        write_tar,
        write_zipped_tar,
        write_zip_per_file,
        write_zstandard_files,
        write_renamed_zip,
    ],
)
@pytest.mark.parametrize("make_release", [make_new_release, make_old_release, make_csv_release])
def test_each_release_is_imported_from_each_container(cli, make_release, write_sources):
    sources = write_sources(make_release())
    paths_before = set(Path().rglob("*"))
    run_import(cli, sources)
    assert set(Path().rglob("*")) - paths_before == {Path("out.csv")}
    dataset = load_test_dataset("out.csv")
    assert to_rows(dataset) == list(
        REVIEWS[["user_id", "business_id", "stars"]].itertuples(index=False)
    )
    assert dataset.timestamps is not None
    assert run_import(cli, sources, "--category", "restaurants")[0] == {"b1"}
    assert run_import(cli, sources, "--category", "Books, Mags, Music & Video")[0] == {"b2"}
    assert run_import(cli, sources, "--state", "mo", "--open-only")[0] == {"b1", "b3"}


def test_excluded_cities_with_similar_names_are_reported(cli):
    sources = write_directory(make_new_release())
    businesses, stderr = run_import(cli, sources, "--city", "St. Louis")
    assert businesses == {"b1", "b2"}
    assert "Saint Louis (1)" in stderr
    businesses, stderr = run_import(cli, sources, "--city", "St. Louis", "--city", "saint louis")
    assert businesses == {"b1", "b2", "b3"}
    assert "Excluded cities with similar names" not in stderr


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (["--city", "Champaign"], "Reno (1)"),
        (["--state", "IL"], "MO (3)"),
        (["--category", "Bars"], "Pizza"),
    ],
)
def test_unmatched_filter_error_lists_available_values(cli, options, expected_message):
    assert expected_message in cli.run_refused(
        "data", "yelp", *write_directory(make_new_release()), *options, "-o", "out.csv"
    )


def test_truncated_or_missing_sources_are_rejected(cli):
    files = make_new_release()
    [archive] = write_zipped_tar(files)
    Path(archive).write_bytes(Path(archive).read_bytes()[:-30])
    assert "truncated" in cli.run_refused("data", "yelp", archive, "-o", "out.csv")
    write_directory({name: content[:-9] for name, content in files.items()})
    assert "line 12" in cli.run_refused("data", "yelp", "yelp", "-o", "out.csv")
    Path("empty").mkdir()
    assert "no review file" in cli.run_refused("data", "yelp", "empty", "-o", "out.csv")


def test_input_file_is_never_overwritten(cli):
    write_directory(make_new_release())
    review = "yelp/yelp_academic_dataset_review.json"
    assert "also an input" in cli.run_refused("data", "yelp", "yelp", "-o", review)
    assert json.loads(Path(review).read_text().splitlines()[0])["review_id"] == "r0"


def test_city_experiment_runs_on_imported_reviews(cli, ratings):
    reviews = ratings.set_axis(["user_id", "business_id", "stars", "date"], axis=1)
    run_import(cli, write_directory({"review.json": to_json_lines(reviews)}))
    stdout = cli("run", ROOT / "configs/yelp-city.yaml", "--data", "out.csv").out
    assert "ensemble-forest" in stdout
    assert "reg_all = " in stdout
