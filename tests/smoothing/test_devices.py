import os
import socket
import subprocess
import sys

import jax
import numpy as np
import pytest
from jax.extend.core import jaxprs_in_params
from numpy.testing import assert_allclose

from jaxml import lowess, smooth
from tests.smoothing.reference import smoother_matrix

SETUP = """
import sys, jax, numpy as np, jaxml
from jax.sharding import AxisType, NamedSharding, PartitionSpec as P
x, y = np.arange(50.0), np.random.default_rng(0).normal(size=(7, 50))
"""
ONE_PROCESS = """
results = [jaxml.smooth(x, y, 1.0)]
for kind in (AxisType.Auto, AxisType.Explicit):
    sharding = NamedSharding(jax.make_mesh((4,), ("curves",), (kind,)), P("curves"))
    sharded = jax.device_put(np.r_[y, y[:1]], sharding)
    for call in (lambda y: jaxml.smooth(x, y, 1.0), jax.jit(lambda y: jaxml.smooth(x, y, 1.0))):
        result = call(sharded)
        assert result.sharding.is_equivalent_to(sharding, 2), result.sharding
        results.append(np.asarray(result)[:7])
np.save(sys.argv[1], results)

compiled = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, _, fun_name="", **__: compiled.append((event.split("/")[-1], fun_name))
)
for n in (53, 61):
    longer = jax.device_put(np.ones((8, n), np.float32), sharding)
    assert np.allclose(jaxml.smooth(np.arange(n), longer, 1.0), 1)
programs = [name for event, name in compiled if event == "backend_compile_duration"]
assert programs and not [name for name in programs if "all_chunks" in name], programs

from jaxml.smoothing import engine
used, usual = set(), engine._sum_and_solve
engine._sum_and_solve = lambda *a: [used.update((fit := usual(*a)).value.devices()), fit][1]
with jax.default_device(jax.devices()[2]):
    jaxml.smooth(x, y, 1.0)
assert used == {jax.devices()[2]}
"""
TWO_PROCESSES = """
rank = int(sys.argv[2])
jax.distributed.initialize(sys.argv[3], 2, rank, coordinator_bind_address=sys.argv[3])
sharding = NamedSharding(jax.make_mesh((2,), ("curves",)), P("curves"))
mine = np.r_[y, np.full((1, 50), np.nan)][4 * rank : 4 * rank + 4]
result = jaxml.smooth(x, jax.make_array_from_process_local_data(sharding, mine), 1.0)
assert result.shape == (8, 50) and not result.is_fully_addressable
np.save(sys.argv[1], result.addressable_data(0))
"""


def launch(script, devices, *arguments):
    environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    environment |= {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    return subprocess.Popen(
        [sys.executable, "-c", SETUP + script, *map(str, arguments)], env=environment
    )


def succeed(*processes):
    try:
        return all(process.wait(240) == 0 for process in processes)
    finally:
        for process in processes:
            process.kill()


@pytest.fixture
def expected(rng):
    return rng.normal(size=(7, 50)) @ smoother_matrix(np.arange(50.0), 1.0).T


@pytest.mark.slow
def test_seven_curves_on_four_devices(tmp_path, expected):
    assert succeed(launch(ONE_PROCESS, 4, tmp_path / "out.npy"))
    from_host, *sharded = np.load(tmp_path / "out.npy")
    assert_allclose(from_host, expected, atol=1e-12)
    assert_allclose(sharded, [expected] * 4, atol=1e-5)


@pytest.mark.slow
def test_seven_curves_in_two_processes(tmp_path, expected):
    with socket.create_server(("127.0.0.1", 0)) as reserved:
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
    assert succeed(*[launch(TWO_PROCESSES, 1, tmp_path / f"{i}.npy", i, address) for i in (0, 1)])
    joined = np.concatenate([np.load(tmp_path / f"{i}.npy") for i in (0, 1)])
    assert_allclose(joined[:7], expected, atol=1e-5)
    assert np.isnan(joined[7]).all()


@pytest.mark.parametrize("bandwidth", [5, 300])
def test_a_gpu_waits_for_the_host_about_once_a_chunk_and_stays_in_float32(bandwidth, x64):
    x, y = 10 ** (np.arange(35520, 40160) / 1e4), jax.ShapeDtypeStruct((100_000, 4640), np.float32)
    traced = jax.jit(lambda y, w: smooth(x, y, np.float32(bandwidth), weights=w)).trace(y, y)

    def waits(jaxpr, repeats=1):
        """Tests of data-dependent loops and branches, if each loop stops at its first."""
        total = 0
        for eqn in jaxpr.eqns:
            inner = list(jaxprs_in_params(eqn.params))
            if eqn.params.get("branches_platforms"):
                total += waits(inner[eqn.params["branches_platforms"].index(None)], repeats)
            elif eqn.primitive.name in ("while", "cond"):
                total += repeats
            else:
                total += sum(waits(j, repeats * eqn.params.get("length", 1)) for j in inner)
        return total

    assert 0 < waits(traced.jaxpr.jaxpr) <= 13 * (1 if bandwidth == 5 else 3)  # in 13 chunks
    assert "xf64>" not in traced.lower(lowering_platforms=("cuda",)).as_text()


@pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs a GPU")
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-4), (np.float64, 1e-9)])
@pytest.mark.parametrize("jitter", [0, 0.5])
def test_gpu_equals_cpu(dtype, tolerance, jitter, x64, rng):
    x, y = np.arange(900) + jitter * rng.random(900), rng.normal(size=(70, 900)).astype(dtype)
    w = rng.uniform(0.5, 2, y.shape).astype(dtype) * (rng.random(y.shape) > 0.01)
    for call in (
        lambda y: smooth(x, y, 5),
        lambda y: smooth(x, y, 5, weights=w, return_std=True)[1],
        lambda y: lowess(x, y, 0.1),
    ):
        on_cpu, on_gpu = (call(jax.device_put(y, jax.devices(kind)[0])) for kind in ("cpu", "gpu"))
        assert on_gpu.device.platform == "gpu"
        assert_allclose(on_gpu, on_cpu, atol=tolerance)
        assert_allclose(call(y), on_cpu, atol=tolerance)
