"""JAX's threads do not survive a fork, so a child that used them would wait for ever."""

import os
import sys

_lost_runtime = False


def _note_fork() -> None:
    global _lost_runtime
    # JAX has no public way to ask whether it has started that does not start it.
    bridge = sys.modules.get("jax._src.xla_bridge")
    _lost_runtime = bool(getattr(bridge, "_backends", bridge))


def require_runtime() -> None:
    """Raise if this process was forked after JAX had started."""
    if _lost_runtime:
        raise RuntimeError(
            "this process was forked after JAX had started, and JAX cannot run in it; start workers"
            ' with multiprocessing.get_context("spawn"), or pass jaxml the whole batch at once'
        )


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
