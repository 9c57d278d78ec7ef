"""`check_derivatives`: autodiff against hand-derived formulas and finite differences."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxml.arrays import AnyArray
from jaxml.boundary import eager_float64
from jaxml.checks import as_arguments, as_floats, whole_number

MAX_PARAMETERS = 2000
_STEPS = 4.0 ** -np.arange(-8, 26)  # wide enough for parameters in any units
_EPS = np.finfo(float).eps
_ROUNDING = 1e-12  # of a sum's largest terms: some thousands of rounding errors
_SETTLED = 1e-5  # two steps' slopes that agree this well are both past the error of truncation
_DIFFERENCES = 1e-7  # what the best central difference may still miss by, about 1000 eps^⅔


class DerivativeError(AssertionError, ValueError):
    """Two ways of finding a derivative disagree."""


class Agreement(NamedTuple):
    """The largest absolute difference from autodiff in each comparison that was made."""

    grad_differences: float
    hessian_differences: float | None = None
    grad_formula: float | None = None
    hessian_formula: float | None = None


def check_derivatives(
    loss: Callable[..., AnyArray],
    at: Any,
    *,
    args: tuple[Any, ...] = (),
    grad: Callable[..., Any] | None = None,
    hessian: Callable[..., Any] | None = None,
    tol: float = 1e-8,
    order: int = 2,
) -> Agreement:
    """Check the first and second derivatives of `loss(params, *args)`, in float64.

    Args:
        loss: A JAX function with a scalar value.
        at: The parameters to check at: any pytree.
        args: Further arguments of `loss`, `grad` and `hessian`.
        grad: Your gradient, shaped like `at`.
        hessian: Your Hessian: square in the flattened parameters, or nested as `jax.hessian`'s.
        tol: How far your formulas may be from autodiff, relative to each entry's scale.
        order: 1 checks the gradient alone, for a `custom_vjp` with no second derivative.

    Raises:
        DerivativeError: Naming the worst entry and both of its values.

    Example:
        >>> agreement = check_derivatives(lambda p: (p**3).sum(), [1, 2], grad=lambda p: 3 * p**2)
        >>> agreement.grad_formula
        0.0
    """
    if whole_number("order", order, 1, 2) == 1 and hessian is not None:
        raise ValueError("order=1 leaves the Hessian unchecked; drop either order or hessian")

    def widened(leaf: AnyArray) -> AnyArray:
        return np.asarray(leaf, float) if np.result_type(leaf).kind == "f" else leaf

    with eager_float64(), np.errstate(all="ignore"):
        at, args = jax.tree.map(widened, (as_floats(at, "at"), as_arguments(args)))
        point, unravel = ravel_pytree(at)
        if not 0 < point.size <= MAX_PARAMETERS:
            raise ValueError(
                f"at has {point.size:,} entries; check from 1 to {MAX_PARAMETERS:,} at a time"
            )
        names = _entry_names(at)

        def flat_loss(point: Array, args: Any) -> AnyArray:
            return loss(unravel(point), *args)

        value_and_grad = jax.jit(jax.value_and_grad(flat_loss))
        value, g = map(np.asarray, value_and_grad(point, args))
        if not np.isfinite(value):
            raise DerivativeError(f"the loss is {value} at this point")
        H = np.full((len(g), len(g)), np.nan)
        if order == 2:
            try:
                H = np.asarray(jax.jit(jax.hessian(flat_loss))(point, args))
            except (TypeError, ValueError, NotImplementedError) as error:
                raise ValueError("JAX cannot take this loss's Hessian; pass order=1") from error
        differences, slack = _finite_differences(
            lambda p: value_and_grad(p, args), np.asarray(point), np.c_[g, H]
        )
        H = H if order == 2 else np.nan_to_num(differences[:, 1:])  # only its size is needed

        curvature, source = np.nan_to_num(abs(np.diag(H))), "finite differences give"
        # A gradient near zero is a sum of larger terms, whose rounding it keeps.
        terms = np.sqrt(curvature * abs(value)) + np.nan_to_num(abs(H)) @ abs(np.asarray(point))
        scale = abs(H) + np.sqrt(np.outer(curvature, curvature))
        compare_grad = partial(_compare, "gradient", names, g)
        compare_hessian = partial(_compare, "Hessian", names, H)

        leeway = slack[:, 0] + _ROUNDING * terms
        found = {"grad_differences": compare_grad(source, differences[:, 0], leeway)}
        if order == 2:
            leeway = slack[:, 1:] + _DIFFERENCES * scale
            found["hessian_differences"] = compare_hessian(source, differences[:, 1:], leeway)
        if grad is not None:
            given = np.asarray(ravel_pytree(as_floats(grad(at, *args), "grad"))[0])
            leeway = tol * abs(g) + _ROUNDING * terms
            found["grad_formula"] = compare_grad("your formula gives", given, leeway)
        if hessian is not None:
            given = _as_matrix(as_floats(hessian(at, *args), "hessian"), at)
            found["hessian_formula"] = compare_hessian("your formula gives", given, tol * scale)
    return Agreement(**found)


def _entry_names(tree: Any) -> list[str]:
    return [
        f"params{jax.tree_util.keystr(path)}{list(index) if index else ''}"
        for path, leaf in jax.tree.leaves_with_path(tree)
        for index in np.ndindex(leaf.shape)
    ]


def _as_matrix(hessian: Any, at: Any) -> np.ndarray:
    blocks, sizes = jax.tree.leaves(hessian), [leaf.size for leaf in jax.tree.leaves(at)]
    if len(blocks) == 1:
        is_whole = blocks[0].size == sum(sizes) ** 2
        return np.reshape(blocks[0], (sum(sizes), -1)) if is_whole else blocks[0]
    if len(blocks) != len(sizes) ** 2:
        raise DerivativeError(
            "your Hessian must be one square matrix, or nested as jax.hessian's is"
        )
    remaining = iter(blocks)
    return np.block([[np.reshape(next(remaining), (a, b)) for b in sizes] for a in sizes])


def _finite_differences(
    value_and_grad: Callable[[Array], Any], point: np.ndarray, expected: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Central differences of the loss and its gradient, a row per parameter, and their errors.

    No one step suits all units. Of the steps that agree with the next smaller one, each entry
    takes the step that comes closest to `expected`.
    """
    estimates, errors = np.empty_like(expected), np.empty_like(expected)
    for j, unit in enumerate(np.eye(len(point))):
        steps = _STEPS[:, None] * max(abs(point[j]), 1)
        ahead, behind = (
            np.array([np.hstack(value_and_grad(point + sign * step * unit)) for step in steps])
            for sign in (1, -1)
        )
        slopes = (ahead - behind) / (2 * steps)
        error = abs(np.diff(slopes, axis=0)) + (_EPS * (abs(ahead) + abs(behind)) / steps)[1:]
        error, slopes = np.nan_to_num(error, nan=np.inf, posinf=np.inf), slopes[1:]
        settled = error <= np.maximum(1e3 * error.min(0), _SETTLED * abs(slopes))
        miss = np.where(settled, abs(slopes - np.nan_to_num(expected[j])) - 10 * error, np.inf)
        closest = np.nan_to_num(miss, nan=np.inf).argmin(0)
        best = np.where(np.isfinite(expected[j]), closest, error.argmin(0))
        estimates[j], errors[j] = (np.take_along_axis(a, best[None], 0)[0] for a in (slopes, error))
    return estimates, 10 * errors + _DIFFERENCES * abs(estimates)


def _compare(
    what: str, names: list[str], auto: np.ndarray, source: str, other: np.ndarray, slack: np.ndarray
) -> float:
    if other.shape != auto.shape:
        raise DerivativeError(f"the {what} has shape {auto.shape}, but {source} {other.shape}")
    gap = abs(auto - other)
    wrong = ~(gap <= slack) | ~np.isfinite(gap)
    if wrong.any():
        worst = np.unravel_index(np.where(wrong, gap, 0).argmax(), gap.shape)  # NaN counts as worst
        raise DerivativeError(
            f"the {what} differs in {wrong.sum()} of {wrong.size} entries; the worst is"
            f" {', '.join(names[i] for i in worst)}: autodiff gives {auto[worst]:.10g},"
            f" {source} {other[worst]:.10g}"
        )
    return float(gap.max())
