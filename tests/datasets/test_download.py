import hashlib
import http.server
import threading
import zipfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import pooch
import pytest

from cfbench.datasets import download
from tests.support import load_test_dataset

README = "Summary\nNeither the University nor anyone: research use only.\n\nCITATION\nmore"


@pytest.fixture
def download_server(monkeypatch, tmp_path):
    """Serve a three-rating ml-100k.zip on loopback, and yield the list of requested paths."""
    Path("site").mkdir()
    with zipfile.ZipFile("site/ml-100k.zip", "w") as archive:
        archive.writestr("ml-100k/u.data", "1\t2\t3\t4\n1\t3\t5\t6\n2\t2\t1\t7\n")
        archive.writestr("ml-100k/README", README)
    digest = hashlib.md5(Path("site/ml-100k.zip").read_bytes()).hexdigest()
    remote_dataset = replace(
        download.REMOTE_DATASETS["ml-100k"], n_ratings=3, archive_hash=f"md5:{digest}"
    )
    requests = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requests.append(self.path)

    with http.server.HTTPServer(("127.0.0.1", 0), partial(Handler, directory="site")) as server:
        monkeypatch.setitem(download.REMOTE_DATASETS, "ml-100k", remote_dataset)
        monkeypatch.setattr(download, "GROUPLENS_URL", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setattr(pooch, "os_cache", lambda _: tmp_path / "cache")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield requests
        server.shutdown()


def test_fetch_caches_the_archive_and_prints_the_license(cli, download_server):
    assert "research use only" in cli("data", "fetch", "ml-100k").err
    assert len(load_test_dataset("data/ml-100k.data")) == 3
    Path("data/ml-100k.data").unlink()
    cli("data", "fetch", "ml-100k")
    assert download_server == ["/ml-100k.zip"]
    Path("data/ml-100k.data").write_text("mine")
    assert "exists and differs" in cli.run_refused("data", "fetch", "ml-100k")
    assert Path("data/ml-100k.data").read_text() == "mine"


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"archive_hash": "md5:" + "0" * 32}, "checksum"),
        ({"n_ratings": 4}, "expected 4 ratings, got 3"),
    ],
)
def test_invalid_download_is_deleted(
    cli, download_server, monkeypatch, overrides, expected_message
):
    monkeypatch.setitem(
        download.REMOTE_DATASETS,
        "ml-100k",
        replace(download.REMOTE_DATASETS["ml-100k"], **overrides),
    )
    assert expected_message in cli("data", "fetch", "ml-100k", status=2).err
    assert not [*Path("cache").glob("*"), *Path("data").glob("*")]


def test_download_error_names_the_cache_path(cli, download_server):
    copy = Path("site/ml-100k.zip").rename("copy.zip")
    message = cli("data", "fetch", "ml-100k", status=2).err
    copy.rename(message.partition("save it as ")[2].partition(" and run")[0])
    cli("data", "fetch", "ml-100k")
    assert len(load_test_dataset("data/ml-100k.data")) == 3


def test_fetch_reports_http_errors_and_unknown_names(cli, download_server):
    assert "404" in cli("data", "fetch", "ml-1m", status=2).err
    assert "Did you mean 'ml-100k'" in cli("data", "fetch", "ml100k", status=2).err
