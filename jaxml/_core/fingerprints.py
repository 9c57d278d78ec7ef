"""Tell when a user's function has changed, so that no program compiled from it goes stale.

A function may read anything: globals, arrays changed in place, other jitted functions. Its trace
holds all of that, in its equations, their literals, and the constants at every level.
"""

import hashlib
import math
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal, jaxprs_in_params


def trace(function: Callable[..., Any], *args: Any) -> Any:
    """Return a function's program for arguments like these. It is traced anew each time."""
    return jax.make_jaxpr(lambda *args: function(*args))(*args)


def fingerprint(program: Any) -> Hashable:
    """Return a key that is equal only for traces that compute the same thing.

    Rules for derivatives are not compared; to cover them, trace a function that takes derivatives.
    """
    return _describe(program)


def entries_touched(program: Any) -> float:
    """Count the entries that a trace's equations read and write, as a guide to its running time."""
    total = 0.0
    for eqn in getattr(program, "jaxpr", program).eqns:
        if eqn.primitive.name == "while":
            return math.inf
        inner = sum(map(entries_touched, jaxprs_in_params(eqn.params)))
        own = sum(getattr(v.aval, "size", 0) for v in (*eqn.invars, *eqn.outvars))
        total += inner * eqn.params.get("length", 1) or own
    return total


def _describe(value: Any) -> Hashable:
    if hasattr(value, "eqns"):
        return _describe_program(value)
    if isinstance(value, (tuple, list)):
        return tuple(map(_describe, value))
    if isinstance(value, jax.core.Tracer):
        return object()  # it belongs to one trace of the caller's
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        return value.dtype, _describe(jax.random.key_data(value))
    if hasattr(value, "__array__") and not isinstance(value, type):
        array = np.asarray(value)
        return array.dtype, array.shape, hashlib.sha256(array.tobytes()).digest()
    return value  # JAX requires the parameters of an equation to be hashable


def _describe_program(program: Any) -> Hashable:
    jaxpr = getattr(program, "jaxpr", program)
    numbers: dict[Any, int] = {}

    def named(variables: Any) -> Hashable:
        return tuple(
            (v.aval, _describe(np.asarray(v.val)))
            if isinstance(v, Literal)
            else (v.aval, numbers.setdefault(v, len(numbers)))
            for v in variables
        )

    def equation(eqn: Any) -> Hashable:
        has_rules = eqn.primitive.name in ("custom_jvp_call", "custom_vjp_call")
        params = [eqn.params["call_jaxpr"]] if has_rules else list(eqn.params.items())
        return eqn.primitive, _describe(params), named(eqn.invars), named(eqn.outvars)

    return (
        _describe(getattr(program, "consts", ())),
        named([*jaxpr.constvars, *jaxpr.invars]),
        tuple(map(equation, jaxpr.eqns)),
        named(jaxpr.outvars),
    )
