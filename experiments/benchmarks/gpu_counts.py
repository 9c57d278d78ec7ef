"""Count what the smoother would do on an H100, by XLA's own compiler and with no card.

Run it as a script, in an environment with jaxml and `jax-cuda12-plugin[with-cuda]`. Nothing is
executed or tuned, so these are counts and not speeds. A loop that depends on the data counts for no
rounds, and a branch for its cheapest arm; each makes the host wait once.
"""

import math
import os
import re
from typing import Any, NamedTuple

os.environ["JAX_SKIP_CUDA_CONSTRAINTS_CHECK"] = "1"
os.environ["JAX_PLATFORMS"] = "cpu"

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import topologies

from jaxml import smooth

H100 = """
gpu_device_info {
  threads_per_block_limit: 1024  threads_per_warp: 32  threads_per_core_limit: 2048
  shared_memory_per_block: 49152  shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472  core_count: 132  fpus_per_core: 128
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
  memory_bandwidth: 3352320000000  l2_cache_size: 52428800  clock_rate_ghz: 1.98
  device_memory_size: 84929347584  cuda_compute_capability { major: 9 }
  registers_per_core_limit: 65536  registers_per_block_limit: 65536
}
platform_name: "CUDA"
dnn_version_info { major: 9 minor: 7 }
runtime_version { major: 12 minor: 9 }
"""
SHAPE = 100_000, 4640
WAVELENGTH = 10 ** (np.arange(35_510, 35_510 + SHAPE[1]) / 1e4)  # BOSS's lattice
FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "after-all"}
WAIT = np.array([0, 0, 1])  # a count is of kernels, bytes and waits


class Step(NamedTuple):
    """One instruction of a compiled program."""

    size: int  # of its result, in bytes
    operation: str
    operands: list[str]
    attributes: str


Body = dict[str, Step]


def parse(text: str) -> dict[str, Body]:
    """Read a program's computations, by name."""
    bodies: dict[str, Body] = {}
    for line in re.sub(r"/\*.*?\*/", "", text).splitlines():
        if header := re.match(r"(?:ENTRY )?%(\S+) .*\{$", line):
            body = bodies.setdefault(header[1], {})
        elif found := re.match(r"\s+(?:ROOT )?%(\S+) = (.*?) ([a-z][\w-]*)\((.*?)\)(.*)", line):
            name, shape, operation, operands, attributes = found.groups()
            size = sum(
                int(bits or 8) // 8 * math.prod(map(int, re.findall(r"\d+", axes)))
                for bits, axes in re.findall(r"[a-z]+(\d*)\[([\d,]*)\]", shape)
            )
            body[name] = Step(size, operation, re.findall(r"%([\w.-]+)", operands), attributes)
    return bodies


def bytes_of_fusion(body: Body) -> int:
    """Count each input once, or only its slices; and of an update in place, only the update."""

    def read(name: str) -> int:
        total = 0
        for own_name, user in body.items():
            if name not in user.operands:
                continue
            is_first = user.operands[0] == name
            if user.operation == "bitcast":
                total += read(own_name)
            elif is_first and user.operation in ("slice", "dynamic-slice", "gather"):
                total += user.size
            elif not (is_first and user.operation == "dynamic-update-slice"):
                total += body[name].size
        return min(total, body[name].size)

    def written(step: Step) -> int:
        if step.operation in ("tuple", "bitcast"):
            return sum(written(body[name]) for name in step.operands)
        return (
            body[step.operands[1]].size if step.operation == "dynamic-update-slice" else step.size
        )

    inputs = [name for name, step in body.items() if step.operation == "parameter"]
    return written(list(body.values())[-1]) + sum(map(read, inputs))


def count(body: Body, bodies: dict[str, Body]) -> np.ndarray:
    """Count the kernels, the bytes moved and the waits of one computation."""
    total = np.zeros(3, np.int64)
    for step in body.values():
        called = [bodies[n] for n in re.findall(r"%([\w.-]+)", step.attributes) if n in bodies]
        if step.operation == "fusion":
            total += [1, bytes_of_fusion(called[0]), 0]
        elif step.operation == "while":
            rounds = re.search(r'"known_trip_count":\{"n":"(\d+)"', step.attributes)
            loop = bodies[re.findall(r"body=%([\w.-]+)", step.attributes)[0]]
            total += int(rounds[1]) * count(loop, bodies) if rounds else WAIT
        elif step.operation == "conditional":
            total += min((count(arm, bodies) for arm in called), key=lambda arm: arm[1]) + WAIT
        elif step.operation == "call":
            total += count(called[0], bodies)
        elif step.operation not in FREE:
            total += [1, step.size + sum(body[name].size for name in step.operands), 0]
    return total


def report(name: str, function: Any, arrays: int = 2) -> None:
    """Print a row for a function of that many arrays, each as large as the batch."""
    topology = topologies.get_topology_desc("h100", "cuda", target_config=H100, topology="1x1x1")
    card = jax.sharding.SingleDeviceSharding(topology.devices[0])
    batch = jax.ShapeDtypeStruct(SHAPE, np.float32, sharding=card)
    program: Any = jax.jit(function).lower(*[batch] * arrays).compile()
    bodies = parse(program.as_text())
    [entry] = re.findall(r"^ENTRY %(\S+)", program.as_text(), re.MULTILINE)
    kernels, moved, waits = count(bodies[entry], bodies)
    scratch = program.memory_analysis().temp_size_in_bytes / 1e9
    print(
        f"| {name} | {moved / math.prod(SHAPE):,.0f} | {kernels:,} | {waits} | {scratch:.1f} GB |"
    )


if __name__ == "__main__":
    print("| Work | Bytes a pixel | Kernels | Waits | Scratch |\n|---|--:|--:|--:|--:|")
    report("τ = 5 Å", lambda y, w: smooth(WAVELENGTH, y, 5, weights=w))
    report("τ = 50 Å", lambda y, w: smooth(WAVELENGTH, y, 50, weights=w))
    report("A traced grid for each spectrum", lambda x, y, w: smooth(x, y, 5, weights=w), 3)
    report(
        "The gradient in y, τ = 5 Å",
        jax.grad(lambda y, w: jnp.nansum(smooth(WAVELENGTH, y, 5, weights=w) ** 2)),
    )
