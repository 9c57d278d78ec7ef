import os
import tempfile
from pathlib import Path

import hypothesis
import jax
import numpy as np
import pytest

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, database=None
)
hypothesis.settings.load_profile("seeded")


def pytest_configure(config):
    """Compiling is most of the run, so workers and subprocesses share a temporary cache."""
    if not hasattr(config, "workerinput"):
        folder = tempfile.TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        os.environ["XDG_CACHE_HOME"] = os.environ["JAX_COMPILATION_CACHE_DIR"] = folder.name
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


def _data_folder(name):
    root = os.environ.get("JAXML_DATA")
    if not root or not (Path(root) / name).is_dir():
        pytest.skip(f"needs the real data: set JAXML_DATA to a folder that holds {name}/")
    return Path(root).resolve() / name


@pytest.fixture(scope="session")
def course():
    return _data_folder("cs229")


@pytest.fixture(scope="session")
def surveys():
    return _data_folder("boss").parent


@pytest.fixture(scope="session")
def course_spectra(course):
    table = np.loadtxt(course / "quasar_train.csv", delimiter=",")
    return table[0], table[1:]
