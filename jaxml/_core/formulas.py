"""Let a pure JAX formula take lists, NumPy's arrays and data frames, by the package's rules."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Protocol, TypeAlias, overload

import jax
import numpy as np
from jax import Array

from jaxml._core.arrays import AnyArray, ArrayLike
from jaxml._core.boundary import Boundary
from jaxml._core.checks import as_floats
from jaxml._core.compiling import Effort, compiling_with, program
from jaxml._core.labels import require_same_rows

_SMALL = 2**15  # entries in the data; a loss of so few takes microseconds however it is compiled

_Given: TypeAlias = ArrayLike | str | Callable[[Array], Array]


class Loss(Protocol):
    """A formula with one number for its value, which takes host arrays too."""

    __name__: str

    @overload
    def __call__(
        self, params: np.ndarray | list[Any] | float, *data: _Given, **named: _Given
    ) -> np.ndarray: ...
    @overload
    def __call__(self, params: Array, *data: _Given, **named: _Given) -> Array: ...
    @overload
    def __call__(
        self, params: tuple[Any, ...] | dict[Any, Any], *data: _Given, **named: _Given
    ) -> AnyArray: ...


def as_loss(formula: Callable[..., Array], settings: tuple[type, ...]) -> Loss:
    """Wrap a formula. Arguments that are functions, or of the `settings` types, are left alone."""

    def convert(value: Any) -> Any:
        is_setting = callable(value) or isinstance(value, settings)
        return value if is_setting else as_floats(value, f"an argument of {formula.__name__}")

    @wraps(formula)
    def loss(*args: Any, **options: Any) -> Any:
        require_same_rows([*args, *options.values()])
        args = tuple(map(convert, args))
        options = {name: convert(value) for name, value in options.items()}
        boundary = Boundary(args, options)
        with boundary.computing():
            # A function of the user's may read anything, so no program is kept for it.
            leaves, structure = jax.tree.flatten((args, options))
            if not boundary.traced and not any(map(callable, leaves)):
                names = tuple(leaf if isinstance(leaf, str) else None for leaf in leaves)
                arrays = [None if isinstance(leaf, str) else leaf for leaf in leaves]
                is_small = sum(map(np.size, leaves)) < _SMALL
                with compiling_with(Effort.LEAST if is_small else Effort.LESS):
                    value = boundary.result(_evaluate(formula, structure, names, arrays))
                if not np.isnan(value):
                    return value
            # Step by step, a bad label raises its error rather than giving NaN.
            return boundary.result(formula(*args, **options))

    return loss


@program("formula", "structure", "names")
def _evaluate(formula: Callable[..., Array], structure: Any, names: Any, arrays: Any) -> Array:
    """Evaluate a formula in one program. Each leaf of its arguments is a name or an array."""
    leaves = (array if name is None else name for name, array in zip(names, arrays, strict=True))
    args, options = structure.unflatten(leaves)
    return formula(*args, **options)
