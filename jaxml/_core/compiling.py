"""Compile the package's programs, and keep a bounded number of them.

`jax.jit` keeps a program for every shape that it meets. Each maps a few hundred pieces of memory,
and Linux kills a process that has 65,530. So every program here goes through `compiled`, which
forgets the least recently used. The caller's own programs are left alone.
"""

import inspect
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from enum import Enum
from functools import partial, wraps
from typing import Any, TypeVar

import jax
import jax.extend.core
from jax.core import Tracer

R = TypeVar("R")

MOST_PROGRAMS = 64  # the largest has about 300 mappings and 15 MB; one call needs under ten

_WIDE_VECTORS = {"xla_cpu_prefer_vector_width": 512}  # or AVX-512 goes unused
_OLD_EMITTERS = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
_UNOPTIMISED = {
    "xla_backend_optimization_level": 0,
    "xla_cpu_opt_preset": "CPU_OPT_PRESET_FAST_COMPILE",
    "xla_cpu_parallel_codegen_split_count": 1,  # dividing so little work costs more than it saves
}
# For many tiny operations, which take less time than waking a thread to run them side by side.
IN_SEQUENCE = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}


class Effort(Enum):
    """How hard XLA should work on a program for a CPU. Each value holds its options."""

    # For a job that takes moments anyway. The program runs several times as slowly.
    LEAST = "least", _OLD_EMITTERS | _UNOPTIMISED
    # XLA's older emitters, while it has them, compile twice as fast. Matrix products lose nothing.
    LESS = "less", _WIDE_VECTORS | _OLD_EMITTERS
    # The default. The newer emitters are better at gathers, scatters and many small sums.
    MOST = "most", _WIDE_VECTORS

    @property
    def options(self) -> dict[str, Any]:
        """The options for XLA's compiler."""
        return self.value[1]


_effort = ContextVar("effort", default=Effort.MOST)
_programs: OrderedDict[Hashable, Any] = OrderedDict()
_lock = threading.Lock()


@contextmanager
def compiling_with(effort: Effort) -> Iterator[None]:
    """Set the effort for the programs that are called inside, also from `in_threads`."""
    token = _effort.set(effort)
    try:
        yield
    finally:
        _effort.reset(token)


def compiled(
    function: Callable[..., R], static: Sequence[str] = (), options: Mapping[str, Any] | None = None
) -> Callable[..., R]:
    """Return `function`, compiled as by `jax.jit`. It takes its arguments by position.

    Args:
        function: A pure JAX function.
        static: The names of its hashable arguments that are not arrays.
        options: For XLA, beside those of the `Effort`. Neither apply inside another program.
    """
    names = list(inspect.signature(function).parameters) if static else []
    places = [names.index(name) for name in static]

    @wraps(function)
    def call(*args: Any) -> Any:
        settings = {place: args[place] for place in places}
        arrays = [None if place in settings else arg for place, arg in enumerate(args)]
        leaves, structure = jax.tree.flatten(arrays)
        if any(isinstance(leaf, Tracer) for leaf in leaves) or not is_outside_traces():
            chosen = {}
        else:
            chosen = _effort.get().options | dict(options or {})
        shapes = [(getattr(a, "shape", ()), getattr(a, "dtype", type(a))) for a in leaves]
        key: Any = function, *settings.values(), structure, *shapes, *chosen, jax.enable_x64.value
        return _program(key, function, settings, chosen)(*arrays)

    return call


def program(
    *static: str, options: Mapping[str, Any] | None = None
) -> Callable[[Callable[..., R]], Callable[..., R]]:
    """Decorate a function as `compiled` does, given the names of its static arguments."""
    return partial(compiled, static=static, options=options)


def is_outside_traces() -> bool:
    """Say whether the caller is under no JAX transformation, such as `jit` or `grad`."""
    with jax.core.eval_context():
        outside = jax.extend.core.get_opaque_trace_state()
    return jax.extend.core.get_opaque_trace_state() == outside


def _program(key: Hashable, function: Any, settings: dict[int, Any], options: Any) -> Any:
    """Find or make the jitted function for one key. Dropping it frees its program."""
    with _lock:
        if key in _programs:
            _programs.move_to_end(key)
            return _programs[key]

        def with_settings(*arrays: Any) -> Any:
            return function(*(settings.get(place, array) for place, array in enumerate(arrays)))

        with_settings.__name__ = getattr(function, "__name__", "program")
        _programs[key] = jitted = jax.jit(with_settings, compiler_options=options or None)
        if len(_programs) > MOST_PROGRAMS:
            _programs.popitem(last=False)[1].clear_cache()
        return jitted
