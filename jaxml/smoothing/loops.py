"""Loops in two forms: a quick one, and one that reverse-mode differentiation can go through."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
from jax import Array, lax
from jax.custom_batching import custom_vmap

T = TypeVar("T")
_FAN_OUT = 32  # steps to each level of a reversible loop


class Style(NamedTuple):
    cpu: bool = True  # work in steps that fit the cache, rather than all at once
    reversible: bool = False


@custom_vmap
def in_any_member(flag: Array) -> Array:
    """One answer for a whole `vmap`, so that `cond` still skips work rather than doing it all."""
    return flag


in_any_member.def_vmap(lambda size, batched, flags: (in_any_member(flags.any()), False))


def repeat_while(
    needed: Callable[[T], Array], step: Callable[[T], T], state: T, most: int, style: Style
) -> T:
    """Up to `most` steps. A step that was not needed must do no harm."""
    if not style.reversible:
        return lax.while_loop(needed, step, state)

    def up_to(count: int) -> Callable[[T], T]:
        def several(state: T) -> T:
            inner = up_to(-(-count // _FAN_OUT))
            return lax.fori_loop(0, min(count, _FAN_OUT), lambda _, state: inner(state), state)

        work = jax.checkpoint(step if count <= 1 else several)  # or skipping would fill residuals
        return jax.checkpoint(lambda s: lax.cond(in_any_member(needed(s)), work, lambda s: s, s))

    return up_to(most)(state)
