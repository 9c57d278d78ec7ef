"""Find the precision that a JAX function really has, from the types in its trace."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax.extend.core import Literal


class Precision(NamedTuple):
    """The machine epsilon of the narrowest floating-point type in two parts of a function."""

    arithmetic: float  # of whatever depends on its first argument
    data: float  # of everything, with the arrays that it closes over


def precision_of(traced: Any) -> Precision:
    """Find the narrowest floating-point types in the trace of `function(point, *args)`."""
    jaxpr = traced.jaxpr
    dependent = {jaxpr.invars[0]}
    for equation in jaxpr.eqns:
        if dependent.intersection(_variables(equation.invars)):
            dependent.update(equation.outvars)
            for inner in _inner_equations(equation):
                dependent.update(inner.outvars)
    everything = list(dependent)
    for equation in jaxpr.eqns:
        for inner in (equation, *_inner_equations(equation)):
            everything.extend(_variables(inner.invars))
    return Precision(
        arithmetic=epsilon(variable.aval for variable in dependent),
        data=epsilon(variable.aval for variable in everything),
    )


def epsilon(arrays: Iterable[Any]) -> float:
    """Return the machine epsilon of the narrowest floating-point array, or else float64's."""
    types = {getattr(array, "dtype", float) for array in arrays} | {float}
    return max(float(jnp.finfo(t).eps) for t in types if jnp.issubdtype(t, jnp.floating))


def _variables(inputs: Iterable[Any]) -> list[Any]:
    return [variable for variable in inputs if not isinstance(variable, Literal)]


def _inner_equations(equation: Any) -> Iterator[Any]:
    """Yield the equations of the loops, branches and calls in an equation, at every depth."""
    for parameter in equation.params.values():
        for program in parameter if isinstance(parameter, tuple) else [parameter]:
            for inner in getattr(program, "eqns", ()):
                yield inner
                yield from _inner_equations(inner)
