import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from jaxml.io import download


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture
def served(tmp_path_factory, monkeypatch):
    """A folder of stand-ins for the course files, and its address on loopback."""
    folder = tmp_path_factory.mktemp("served")
    for name in download.CHECKSUMS:
        (folder / name).write_text(name)
        monkeypatch.setitem(download.CHECKSUMS, name, hashlib.sha256(name.encode()).hexdigest())
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), partial(Quiet, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield folder, f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_downloads_once_from_the_first_source_that_works(jaxml, served):
    jaxml("fetch", "--url", f"{served[1]}/missing", "--url", served[1])
    assert {path.read_text() for path in Path("data").iterdir()} == set(download.CHECKSUMS)
    assert jaxml("fetch", "--url", f"{served[1]}/missing").count("verified") == 4


def test_nothing_wrong_is_kept_and_nothing_is_replaced(jaxml, served):
    (served[0] / "quasar_train.csv").write_text("tampered")
    jaxml("fetch", "--url", served[1], fails="wrong checksum")
    jaxml("fetch", "--url", f"{served[1]}/missing", fails="logistic_y.txt in data yourself")
    assert not list(Path("data").iterdir())
    Path("data/quasar_train.csv").write_text("mine")
    jaxml("fetch", "--url", served[1], fails="move it away")
    assert Path("data/quasar_train.csv").read_text() == "mine"


def test_downloads_have_the_usual_permissions(jaxml, served):
    jaxml("fetch", "--url", served[1])
    Path("usual").touch()
    assert Path("data/logistic_x.txt").stat().st_mode == Path("usual").stat().st_mode


@pytest.mark.parametrize("url", ["127.0.0.1/files", "http://", "http://[", "file:///", ""])
def test_a_malformed_address_is_named(jaxml, url):
    jaxml("fetch", "--url", url, fails="is not a web address")


def test_checksums_are_those_of_the_course_files(course):
    for name, checksum in download.CHECKSUMS.items():
        assert hashlib.sha256((course / name).read_bytes()).hexdigest() == checksum
