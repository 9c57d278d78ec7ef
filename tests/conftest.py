import os
from pathlib import Path

import hypothesis
import jax
import numpy as np
import pytest

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, database=None
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep the commands' compilation cache out of the user's folders."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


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
