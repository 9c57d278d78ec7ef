"""The rules that every function follows."""

import ast
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from graphlib import TopologicalSorter
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxml

X = np.arange(40.0)
CALLS = {
    "smooth": lambda y: jaxml.smooth(X, y, 2),
    "lowess": lambda y: jaxml.lowess(X, y),
    "glm": lambda y: jaxml.fit_glm(y, X, "poisson").predict(y),
    "gda": lambda y: jaxml.fit_gda(y, X > 15).params,
    "functional": lambda y: jaxml.fit_functional(y[:, None], y[:, None]).predict(y[:, None]),
    "features": lambda y: jaxml.polynomial_features(y, 2),
    "loss": lambda y: jaxml.losses.squared(y[:1], y[:, None], y),
}
LAYERS = [
    {"_core"},
    {"features", "hand_derived", "derivatives", "losses"},
    {"optimize"},
    {"models"},
    {"smoothing"},
    {"io"},
    {"quasar", "plots"},
    {"cli"},
]


@pytest.mark.parametrize("name", CALLS)
def test_arrays_come_back_as_they_came(name, rng):
    y = rng.normal(size=40)
    y.flags.writeable = False
    double, single, device = (
        CALLS[name](data) for data in (y, y.astype(np.float32), jnp.asarray(y))
    )
    assert (type(double), double.dtype, double.flags.writeable) == (np.ndarray, np.float64, True)
    assert (type(single), single.dtype) == (np.ndarray, np.float32)
    assert isinstance(device, jax.Array)
    assert device.dtype == np.float32
    assert_allclose([single, device], [double] * 2, rtol=1e-4, atol=1e-4)
    assert_allclose(jax.jit(lambda: CALLS[name](y))(), double, rtol=1e-6)  # constants in a trace


def test_threads_agree_and_leave_settings_alone(rng):
    jobs = [(call, rng.normal(size=40)) for call in CALLS.values() for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda job: job[0](job[1]), jobs))
    for result, (call, y) in zip(together, jobs, strict=True):
        assert_array_equal(result, call(y))
    assert jnp.zeros(1).dtype == np.float32


FORK = """
import multiprocessing, jaxml
def smooth(_): return jaxml.smooth([1, 2, 3], [1, 2, 3], 1)[0].round()
def knn(_): return jaxml.fit_functional([[1.0]], [[2.0]], neighbors=1).predict([1.0])[0]
def in_child(work):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        try: print(pool.map_async(work, [0]).get(60)[0])
        except RuntimeError as error: print(error)
in_child(smooth), smooth(0), in_child(smooth), in_child(knn)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks by default")
@pytest.mark.slow
def test_a_forked_child_works_or_says_to_spawn():
    output = subprocess.check_output([sys.executable, "-c", FORK], text=True, timeout=200)
    before, after, without_jax = output.splitlines()
    assert (before, without_jax) == ("1.0", "2.0")
    assert '"spawn"' in after


@pytest.mark.parametrize(
    "call",
    [
        lambda X, y: jaxml.fit_glm(X, y, "logistic").stderr,
        lambda X, y: jaxml.fit_gda(X, y).params,
        lambda X, y: jaxml.minimize(jaxml.losses.logistic, 0 * X[0], args=(X, y)).params,
        lambda X, y: jaxml.losses.factor_model((X[0], X.T), X, X**2),
    ],
    ids=["glm", "gda", "minimize", "factors"],
)
@pytest.mark.slow
def test_lapack_never_sees_a_batch(call):
    """Two batched calls at once can deadlock XLA's workers."""
    batched = jax.jit(jax.vmap(jax.grad(lambda X, y: call(X, y).sum())))
    text = batched.trace(jnp.ones((7, 30, 14)), jnp.ones((7, 30))).lower(
        lowering_platforms=("cpu",)
    )
    calls = [line for line in text.as_text().splitlines() if "@lapack_" in line]
    assert calls
    assert not [line for line in calls if "tensor<7x" in line]


COUNT_COMPILATIONS = """
import jax, jaxml, numpy as np
events = []
jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: events.append(event))
for sizes in (
    [(count, 450, 5) for count in range(1, 101)],
    [(20, n, 5) for n in range(400, 900, 5)],
    [(20, 450, h) for h in np.linspace(1, 20, 100)],
):
    events.clear()
    for count, n, h in sizes:
        jaxml.smooth(np.arange(n), np.ones((count, n)), h)
    print(sum(event.endswith("backend_compile_duration") for event in events))
"""


@pytest.mark.slow
def test_nearby_shapes_and_bandwidths_compile_rarely():
    counts = subprocess.check_output([sys.executable, "-c", COUNT_COMPILATIONS]).split()
    assert 1 <= max(map(int, counts)) <= 6


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("from jaxml import cli; cli.run(['continuum', '--help'])", "jax numpy"),
        (
            "from jaxml import smooth, fit_glm, minimize, quasar, read_spectra",
            "matplotlib optax fitsio astropy",
        ),
    ],
)
def test_heavy_libraries_load_on_use(code, absent):
    done = subprocess.run(
        [sys.executable, "-c", f"{code}\nimport sys; print(*sys.modules)"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert not set(absent.split()) & set(done.stdout.splitlines()[-1].split())


def test_imports_point_one_way():
    root = Path(jaxml.__file__).parent
    level = {name: number for number, layer in enumerate(LAYERS) for name in layer}
    for path in root.rglob("[!_]*.py"):
        own = path.relative_to(root).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("jaxml"):
                used = node.module.split(".")[1:2] or [alias.name for alias in node.names]
                assert all(level[name] <= level[own] for name in used), (path, node.module)


def test_no_modules_import_each_other_in_a_circle():
    root = Path(jaxml.__file__).parent
    paths = {
        ".".join(p.relative_to(root.parent).with_suffix("").parts): p for p in root.rglob("*.py")
    }
    imports = {module: set() for module in paths}
    for module, path in paths.items():
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom):
                named = {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
                imports[module] |= named & paths.keys()
    assert len(list(TopologicalSorter(imports).static_order())) == len(paths)


KERNELS = [
    "_core/linalg _core/special _core/links losses quasar/continuum/inference",
    "optimize/newton optimize/stopping optimize/first_order optimize/saddles optimize/kinks",
    "models/glm/objective models/glm/quick models/glm/inference models/glm/overdispersion",
    "models/glm/families models/glm/separation models/glm/edge models/glm/careful",
    "models/glm/whitening models/glm/optax_solvers optimize/descent optimize/implicit",
    "smoothing/direct smoothing/local_fit smoothing/engine smoothing/fitting smoothing/kernels",
    "smoothing/leave_out smoothing/sums/normal_equations",
    "smoothing/sums/lattice smoothing/sums/nodes smoothing/sums/series smoothing/sums/anchors",
    "smoothing/sums/tiles",
]


def test_kernels_never_ask_what_kind_an_array_is():
    question = re.compile(r"is_traced|is_jax|namespace|in_host_memory|isinstance.*(ndarray|Array)")
    for name in " ".join(KERNELS).split():
        source = (Path(jaxml.__file__).parent / f"{name}.py").read_text(encoding="utf-8")
        assert not question.search(source), name
