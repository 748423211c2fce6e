"""Downloading the MovieLens data sets from their publisher."""

import shutil
import zipfile
from dataclasses import dataclass
from pathlib import Path

from cfbench._io.files import compute_file_hash, format_path, write_atomically
from cfbench._runtime.progress import NULL_LISTENER, ProgressListener
from cfbench.config.data import DataSettings
from cfbench.data.loading import load_dataset
from cfbench.errors import InputError, format_unknown_name

GROUPLENS_URL = "https://files.grouplens.org/datasets/movielens/"
_CITATION = (
    "Cite F. Maxwell Harper and Joseph A. Konstan, The MovieLens Datasets: History and Context, "
    "ACM TiiS 5(4), 2015."
)


@dataclass(frozen=True)
class RemoteDataset:
    """A data set that is published as a zip archive.

    Attributes:
        ratings_member: The name of the ratings file in the archive's top-level directory.
        readme_member: The name of the file there that has the licence.
        file_name: The name under which the ratings file is saved.
        n_ratings: The expected number of ratings.
        archive_hash: The expected checksum of the archive, or None to skip that check.
    """

    ratings_member: str
    readme_member: str
    file_name: str
    n_ratings: int
    archive_hash: str | None


REMOTE_DATASETS = {
    "ml-100k": RemoteDataset(
        "u.data", "README", "ml-100k.data", 100_000, "md5:0e33842e24a9c977be4e0107933c0723"
    ),
    "ml-1m": RemoteDataset(
        "ratings.dat", "README", "ml-1m.dat", 1_000_209, "md5:c4d9eecfca2ab87c1945afe126590906"
    ),
    # The publisher may update this archive, so only its number of ratings is checked.
    "ml-latest-small": RemoteDataset(
        "ratings.csv", "README.txt", "ml-latest-small.csv", 100_836, None
    ),
}


def download_dataset(
    name: str, output_directory: Path, listener: ProgressListener = NULL_LISTENER
) -> tuple[Path, str]:
    """Download the data set `name`, unless it is cached, and extract it to `output_directory`.

    Returns:
        The path of the ratings file, and the terms of use from the archive's README.

    Raises:
        InputError: If `name` is not in `REMOTE_DATASETS`, the download fails or is invalid, or the
            output file exists with different content.
    """
    import pooch

    if name not in REMOTE_DATASETS:
        raise InputError(format_unknown_name("data set", name, REMOTE_DATASETS))
    remote, url = REMOTE_DATASETS[name], f"{GROUPLENS_URL}{name}.zip"
    pooch.get_logger().setLevel("ERROR")
    archive_path = Path(pooch.os_cache("cfbench"), f"{name}.zip")
    listener.log_message(
        f"Using the download in {archive_path}" if archive_path.exists() else f"Downloading {url}"
    )
    try:
        pooch.retrieve(url, remote.archive_hash, archive_path.name, archive_path.parent)
    except OSError as error:
        raise InputError(
            f"cannot download {url}: {error}. If you can get that file another way, save it as "
            f"{archive_path} and run this again"
        ) from None
    except ValueError:
        raise InputError(f"{url} does not have the expected checksum; it was discarded") from None

    output_path = output_directory / remote.file_name
    with write_atomically(output_path) as temp_path:
        try:
            readme = _extract_ratings(archive_path, name, temp_path)
        except (zipfile.BadZipFile, KeyError, InputError) as error:
            archive_path.unlink()
            raise InputError(f"{url} is not the expected archive ({error}); try again") from None
        if output_path.exists() and compute_file_hash(output_path) != compute_file_hash(temp_path):
            raise InputError(f"{format_path(output_path)} exists and differs; move or delete it")
    return output_path, _extract_terms_of_use(readme)


def _extract_ratings(archive_path: Path, name: str, output_path: Path) -> str:
    """Extract the ratings file to `output_path`, check its row count, and return the README."""
    remote = REMOTE_DATASETS[name]
    with zipfile.ZipFile(archive_path) as archive:
        member_name = f"{name}/{remote.ratings_member}"
        with archive.open(member_name) as member, output_path.open("wb") as file:
            shutil.copyfileobj(member, file)
        readme = archive.read(f"{name}/{remote.readme_member}").decode(errors="replace")
    if (n_ratings := len(load_dataset(DataSettings(path=output_path)))) != remote.n_ratings:
        raise InputError(f"expected {remote.n_ratings:,} ratings, got {n_ratings:,}")
    return readme


def _extract_terms_of_use(readme: str) -> str:
    """Return the licence section, which starts alike in every README, and the citation."""
    start = max(readme.find("Neither the University"), 0)
    end = readme.lower().find("\ncitation", start)
    return f"{readme[start : end if end > 0 else start + 3000].strip()}\n\n{_CITATION}"
