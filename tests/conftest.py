import gc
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
gc.set_threshold(100_000, 50, 100)  # tracing makes millions of objects, and little garbage
HEAVY = "test_continuum", "test_deltas"


def pytest_configure(config):
    """Compiling is most of the run, so programs are kept in pytest's cache.

    Workers and subprocesses inherit these settings.
    """
    if hasattr(config, "workerinput"):
        return
    folder = tempfile.TemporaryDirectory()
    config.add_cleanup(folder.cleanup)
    os.environ["XDG_CACHE_HOME"] = folder.name
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # the workers already fill the cores
    flags = ["--xla_cpu_parallel_codegen_split_count=1"]
    if jax.__version_info__ < (0, 11):
        flags.append("--xla_cpu_use_fusion_emitters=false")  # the older emitters compile faster
    os.environ.setdefault("XLA_FLAGS", " ".join(flags))
    settings = {
        "jax_compilation_cache_dir": str(config.cache.mkdir("jax")),
        "jax_persistent_cache_min_compile_time_secs": 0,
        "jax_traceback_in_locations_limit": 0,  # source lines in programs slow their lowering
    }
    for name, value in settings.items():
        os.environ[name.upper()] = str(value)
        jax.config.update(name, value)


@pytest.fixture(autouse=True, scope="module")
def compilation(request):
    """Optimise only where running outlasts compiling, unless JAXML_OPTIMISE is set."""
    heavy = "quasar" in request.path.parts[-3:] or request.path.stem in HEAVY
    quick = not heavy and not os.environ.get("JAXML_OPTIMISE")
    jax.config.update("jax_disable_most_optimizations", quick)
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = str(quick)  # for subprocesses
    # Each program maps some memory, and a process that reaches Linux's 65,530 maps crashes.
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 30_000:
        jax.clear_caches()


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
