"""`check_derivatives` compares autodiff with hand-derived formulas and finite differences."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jaxml._core.arrays import AnyArray
from jaxml._core.boundary import eager_float64
from jaxml._core.checks import as_arguments, as_floats, as_real, whole_number
from jaxml._core.compiling import Effort
from jaxml._core.fingerprints import entries_touched, trace
from jaxml.derivatives.differences import Slopes, central_differences
from jaxml.derivatives.precision import epsilon, precision_of

MAX_PARAMETERS = 2000
_BRIEF_CHECK = 5e6  # entries touched × parameters; below it, compiling outlasts running
_LEAST_TOL = 1e-8  # the default in float64
_TOL_POWER = 2 / 3  # eps to this power is the default in narrower types
_ROUNDING_POWER = 0.75  # eps to this power allows for a sum of millions of terms
_DIFFERENCES_POWER = 0.45  # eps to this power is well over what the best difference misses by
_TELLING = 1e3  # a derivative shows a wrong factor if it is this many times its allowed error
_NEARBY_PREFACE = "this point cannot tell, as a derivative is zero or lost in rounding; close by, "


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
    tol: float | None = None,
    order: int = 2,
) -> Agreement:
    """Check the first and second derivatives of `loss(params, *args)`, in float64.

    Where a derivative is zero, as at a minimum, it would hide a wrong sign or factor. So a second
    point close by is then checked too.

    Args:
        loss: A JAX function with a scalar value.
        at: The parameters to check at: any pytree.
        args: Further arguments of `loss`, `grad` and `hessian`.
        grad: Your gradient, shaped like `at`.
        hessian: Your Hessian: square in the flattened parameters, or nested as `jax.hessian`'s.
        tol: How far your formulas may be from autodiff, relative to each entry's scale. By
            default it is 1e-8, or 2e-5 if the loss or a formula has float32 in it.
        order: 1 checks the gradient alone, for a `custom_vjp` with no second derivative.

    Raises:
        DerivativeError: For each comparison that fails, with the worst entry and its two values.

    Examples:
        >>> agreement = check_derivatives(lambda p: (p**3).sum(), [1, 2], grad=lambda p: 3 * p**2)
        >>> agreement.grad_formula
        0.0
    """
    if whole_number("order", order, 1, 2) == 1 and hessian is not None:
        raise ValueError("order=1 leaves the Hessian unchecked; drop either order or hessian")

    def widened(leaf: AnyArray) -> AnyArray:
        is_float = jnp.issubdtype(jnp.result_type(leaf), jnp.floating)
        return np.asarray(leaf, float) if is_float else leaf

    with eager_float64(), np.errstate(all="ignore"):
        at = jax.tree.map(widened, as_floats(at, "at"))
        args = jax.tree.map(widened, as_arguments(args))
        checker = _Checker(loss, at, args, grad, hessian, tol, order)
        here = checker.check(checker.start)
        _raise_faults(here)
        if here.hides_factors:
            _raise_faults(checker.check(checker.nearby(here)), _NEARBY_PREFACE)
    return Agreement(**{field: float(found.gap.max()) for field, found in here.comparisons.items()})


class _Comparison(NamedTuple):
    """A derivative found in two ways. The arrays are (p,) for a gradient, (p, p) for a Hessian."""

    autodiff: np.ndarray
    other: np.ndarray
    allowed: np.ndarray  # the largest gap that is no fault
    source: str  # of `other`, with its verb

    @property
    def gap(self) -> np.ndarray:
        return abs(self.autodiff - self.other)

    def fault(self, names: list[str]) -> str | None:
        """Describe the worst entry, if any is wrong."""
        wrong = ~(self.gap <= self.allowed) | ~np.isfinite(self.gap)
        if not wrong.any():
            return None
        worst = np.unravel_index(np.where(wrong, self.gap, 0).argmax(), wrong.shape)  # or a NaN
        return (
            f"the {'gradient' if wrong.ndim == 1 else 'Hessian'} differs in {wrong.sum()} of"
            f" {wrong.size} entries; the worst is {', '.join(names[i] for i in worst)}: autodiff"
            f" gives {self.autodiff[worst]:.10g}, {self.source} {self.other[worst]:.10g}"
        )


class _Findings(NamedTuple):
    """All that was found at one point."""

    comparisons: dict[str, _Comparison]  # by their fields in `Agreement`
    faults: list[str]
    reach: np.ndarray  # (p,): a move of each parameter that changes the loss by a little

    @property
    def hides_factors(self) -> bool:
        """Say whether an entry of the gradient, or the whole Hessian, is too near zero to tell."""
        for found in self.comparisons.values():
            hidden = abs(found.autodiff) <= _TELLING * found.allowed
            if hidden.any() if hidden.ndim == 1 else hidden.all():
                return True
        return False


def _raise_faults(findings: _Findings, preface: str = "") -> None:
    if findings.faults:
        raise DerivativeError(preface + "\n".join(findings.faults))


class _Checker:
    """A loss and its derivatives, as functions of one vector of all the p parameters."""

    def __init__(
        self,
        loss: Callable[..., AnyArray],
        at: Any,
        args: tuple[Any, ...],
        grad: Callable[..., Any] | None,
        hessian: Callable[..., Any] | None,
        tol: float | None,
        order: int,
    ) -> None:
        self.unravel: Callable[[AnyArray], Any]
        start, self.unravel = ravel_pytree(at)  # type: ignore[assignment]
        if not 0 < start.size <= MAX_PARAMETERS:
            raise ValueError(
                f"at has {start.size:,} entries; check from 1 to {MAX_PARAMETERS:,} at a time"
            )

        def flat_loss(point: Array, args: Any) -> AnyArray:
            return loss(self.unravel(point), *args)

        def loss_and_gradient(point: Array, args: Any) -> Array:
            value, gradient = jax.value_and_grad(flat_loss)(point, args)
            return jnp.append(value, gradient)

        def along_axis(point: Array, axis: int, values: Array, args: Any) -> Array:
            return lax.map(lambda x: loss_and_gradient(point.at[axis].set(x), args), values)

        self.start = np.asarray(start)
        self.names = _entry_names(at)
        self.args = args
        self.grad_formula = grad
        self.hessian_formula = hessian
        self.tol = tol
        self.order = order
        traced = trace(loss_and_gradient, self.start, args)
        self.precision = precision_of(traced)
        # Nothing is kept between checks, as the loss is what the user is changing.
        is_brief = entries_touched(traced) * start.size < _BRIEF_CHECK
        jit = partial(jax.jit, compiler_options=Effort.LEAST.options if is_brief else None)
        self.loss_and_gradient = jit(loss_and_gradient)
        self.along_axis = jit(along_axis)
        self.hessian = jit(jax.hessian(flat_loss))

    def check(self, point: np.ndarray) -> _Findings:
        """Make every comparison at one point."""
        outputs = np.asarray(self.loss_and_gradient(point, self.args))
        value = outputs[0]
        g = outputs[1:]
        if not np.isfinite(value):
            raise DerivativeError(f"the loss is {value} at this point")
        H = self._hessian(point) if self.order == 2 else np.zeros((len(g), len(g)))
        differences = self._differences(point, _cancelling_terms(point, value, g, H))
        if self.order == 1:
            H = differences.estimate[:, 1:]  # only its size is needed

        terms = _cancelling_terms(point, value, g, H)[1:]
        curvature = np.nan_to_num(abs(np.diag(H)))
        scale = abs(H) + np.sqrt(np.outer(curvature, curvature))

        eps = self.precision.arithmetic
        source = "finite differences give"
        allowed = differences.error[:, 0] + eps**_DIFFERENCES_POWER * abs(g)
        allowed += eps**_ROUNDING_POWER * terms
        found = {"grad_differences": _Comparison(g, differences.estimate[:, 0], allowed, source)}
        if self.order == 2:
            estimate = differences.estimate[:, 1:].T
            allowed = differences.error[:, 1:].T + eps**_DIFFERENCES_POWER * scale
            found["hessian_differences"] = _Comparison(H, estimate, allowed, source)

        faults = []
        params = jax.tree.map(np.array, self.unravel(point))
        for field, formula, flatten, autodiff, size, cancelled in (
            ("grad_formula", self.grad_formula, _as_vector, g, abs(g), terms),
            ("hessian_formula", self.hessian_formula, _as_matrix, H, scale, 0),
        ):
            if formula is None:
                continue
            given = formula(params, *self.args)
            eps = max(self.precision.data, epsilon(jax.tree.leaves(given)))
            tol = max(_LEAST_TOL, eps**_TOL_POWER) if self.tol is None else self.tol
            allowed = tol * size + eps**_ROUNDING_POWER * cancelled
            try:
                flat = flatten(given, params)
            except DerivativeError as error:
                faults.append(str(error))
            else:
                found[field] = _Comparison(autodiff, flat, allowed, "your formula gives")
        faults.extend(filter(None, (each.fault(self.names) for each in found.values())))
        return _Findings(found, faults, reach=differences.reach[:, 0])

    def nearby(self, here: _Findings) -> np.ndarray:
        """Choose a point close to the start, in a random direction, where the loss is finite."""
        rng = np.random.default_rng(0)
        direction = rng.choice([-1, 1], len(self.start)) * rng.uniform(0.5, 1, len(self.start))

        def kept_symmetric(leaf: Array, move: Array) -> Array:
            """A formula for a covariance need not hold for a matrix that is not symmetric."""
            is_symmetric = leaf.ndim >= 2 and np.array_equal(leaf, leaf.mT)
            return jnp.triu(move) + jnp.triu(move, 1).mT if is_symmetric else move

        moves = self.unravel(here.reach * direction)
        move = ravel_pytree(jax.tree.map(kept_symmetric, self.unravel(self.start), moves))[0]
        point = self.start + np.asarray(move)
        return point if np.isfinite(self.loss_and_gradient(point, self.args)[0]) else self.start

    def _hessian(self, point: np.ndarray) -> np.ndarray:
        try:
            return np.asarray(self.hessian(point, self.args))
        except (TypeError, ValueError, NotImplementedError) as error:
            raise ValueError("JAX cannot take this loss's Hessian; pass order=1") from error

    def _differences(self, point: np.ndarray, terms: np.ndarray) -> Slopes:
        """Differentiate the loss and its gradient in each parameter. The arrays are (p, 1 + p)."""

        def along(axis: int) -> Slopes:
            def outputs(values: np.ndarray) -> np.ndarray:
                return np.asarray(self.along_axis(point, axis, values, self.args))

            return central_differences(outputs, point[axis], self.precision.arithmetic, terms)

        return Slopes(*np.stack([along(axis) for axis in range(len(point))], axis=1))


def _cancelling_terms(point: np.ndarray, value: float, g: np.ndarray, H: np.ndarray) -> np.ndarray:
    """Estimate the terms whose rounding the loss and its gradient keep, (1 + p,).

    A gradient near zero is a sum of larger terms. For least squares they are about √(H × loss).
    Rounding the parameters adds their size times the next derivative.
    """
    g = np.nan_to_num(abs(g), posinf=0)
    H = np.nan_to_num(abs(H), posinf=0)
    return np.r_[g @ abs(point), np.sqrt(np.diag(H) * abs(value)) + H @ abs(point)]


def _entry_names(tree: Any) -> list[str]:
    return [
        f"params{jax.tree_util.keystr(path)}{list(index) if index else ''}"
        for path, leaf in jax.tree.leaves_with_path(tree)
        for index in np.ndindex(leaf.shape)
    ]


def _matching_parts(given: Any, params: Any, what: str) -> list[Any]:
    """Return the part of `given` that stands where each leaf of `params` does.

    Lists and tuples may stand for each other. `what` names `given` in an error.
    """
    if isinstance(params, np.ndarray):
        return [given]
    node: Any
    children, node = jax.tree.flatten(params, is_leaf=lambda child: child is not params)
    try:
        if isinstance(params, list | tuple) and not isinstance(given, Mapping):
            pairs = list(zip(given, children, strict=True))
        else:
            pairs = list(zip(node.flatten_up_to(given), children, strict=True))
    except (TypeError, ValueError):
        raise DerivativeError(
            f"{what} has the structure {jax.tree.structure(given)}, where the parameters have"
            f" {jax.tree.structure(params)}"
        ) from None
    return [leaf for part, child in pairs for leaf in _matching_parts(part, child, what)]


def _as_rows(given: Any, params: Any, leading: tuple[int, ...], what: str) -> np.ndarray:
    """Flatten a pytree like `params` whose leaves have `leading` axes, to (their size, p)."""
    blocks = []
    parts = _matching_parts(given, params, what)
    for part, (path, leaf) in zip(parts, jax.tree.leaves_with_path(params), strict=True):
        block = np.asarray(as_real(what, part), float)
        if block.shape != leading + leaf.shape:
            raise DerivativeError(
                f"{what} has shape {block.shape} for params{jax.tree_util.keystr(path)}, and"
                f" should have {leading + leaf.shape}"
            )
        blocks.append(block.reshape(np.prod(leading, dtype=int), leaf.size))
    return np.hstack(blocks)


def _as_vector(gradient: Any, params: Any) -> np.ndarray:
    """Flatten a gradient that is shaped like `params`, to (p,)."""
    return _as_rows(gradient, params, (), "your gradient")[0]


def _as_matrix(hessian: Any, params: Any) -> np.ndarray:
    """Return a Hessian as (p, p), whether it is that already or nested as `jax.hessian`'s is."""
    leaves = jax.tree.leaves(params)
    size = sum(leaf.size for leaf in leaves)
    whole = as_floats(hessian, "your Hessian")
    if getattr(whole, "shape", None) == (size, size):
        return np.asarray(whole, float)
    parts = _matching_parts(hessian, params, "your Hessian")
    pairs = zip(parts, leaves, strict=True)
    return np.vstack([_as_rows(part, params, leaf.shape, "your Hessian") for part, leaf in pairs])
