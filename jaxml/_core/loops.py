"""Loops and branches that suit the arrays at hand: concrete, traced, or being differentiated."""

from collections.abc import Callable
from enum import Enum
from functools import partial
from typing import Any, TypeVar

import jax
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jax.custom_derivatives import SymbolicZero

from jaxml._core.arrays import is_traced

T = TypeVar("T")
_FAN_OUT = 32  # steps to each level of a reversible loop


class Stepping(Enum):
    """How compiled code should step through its work."""

    IN_CACHE = "in small steps, which fit a CPU's cache"
    AT_ONCE = "in a few large steps, which fill an accelerator"
    # The derivative of a slice is as large as the whole array, so there must be few of them.
    REVERSIBLE = "in a few large steps, and in loops that reverse-mode autodiff can go through"


@custom_vmap
def in_any_member(flag: Array) -> Array:
    """Give one answer for a whole `vmap`, so that `cond` still skips the branch not taken."""
    return flag


in_any_member.def_vmap(lambda size, batched, flags: (in_any_member(flags.any()), False))


def repeat(count: int, step: Callable[[Any, T], T], state: T) -> T:
    """Apply `state = step(number, state)`, so many times, with one copy of `step` in a trace."""
    if is_traced(state):
        return lax.fori_loop(0, count, step, state)
    for number in range(count):
        state = step(number, state)
    return state


def branch(flag: Any, if_so: Callable[[], T], if_not: Callable[[], T]) -> T:
    """Call one of two functions. Under `vmap`, `if_so` must be right for all the members."""
    if is_traced(flag):
        return lax.cond(in_any_member(flag), if_so, if_not)
    return if_so() if flag else if_not()


def repeat_while(
    needed: Callable[[T], Array], step: Callable[[T], T], state: T, most: int, stepping: Stepping
) -> T:
    """Take up to `most` steps in compiled code. A step that was not needed must do no harm.

    A `while_loop` cannot be run backwards. The reversible form is a tree of loops of fixed length,
    which skips each branch that is not needed.
    """
    if stepping is not Stepping.REVERSIBLE:
        return lax.while_loop(needed, step, state)

    def up_to(count: int) -> Callable[[T], T]:
        def several(state: T) -> T:
            inner = up_to(-(-count // _FAN_OUT))
            return lax.fori_loop(0, min(count, _FAN_OUT), lambda _, state: inner(state), state)

        work = jax.checkpoint(step if count <= 1 else several)  # or skipping would fill residuals
        return jax.checkpoint(lambda s: lax.cond(in_any_member(needed(s)), work, lambda s: s, s))

    return up_to(most)(state)


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def reversibly(function: Callable[[Stepping, Any], Any], stepping: Stepping, arrays: Any) -> Any:
    """Return `function(stepping, arrays)`, whose derivatives come from its reversible form.

    Those are plain autodiff. The function must not close over any traced array.
    """
    return function(stepping, arrays)


@partial(reversibly.defjvp, symbolic_zeros=True)
def _(function: Callable[[Stepping, Any], Any], _: Stepping, primals: Any, tangents: Any) -> Any:
    leaves, structure = jax.tree.flatten(primals[0])
    changes = enumerate(jax.tree.leaves(tangents[0]))
    moving = {i: change for i, change in changes if not isinstance(change, SymbolicZero)}

    def of_moving(values: dict[int, Array]) -> Any:
        arrays = jax.tree.unflatten(
            structure, [values.get(i, leaf) for i, leaf in enumerate(leaves)]
        )
        return function(Stepping.REVERSIBLE, arrays)

    return jax.jvp(of_moving, [{i: leaves[i] for i in moving}], [moving])
