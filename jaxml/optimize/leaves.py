"""Which leaves of a pytree of parameters are free to move."""

import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxml._core.arrays import AnyArray
from jaxml._core.checks import as_floats, is_list_of_numbers

_FREE = object()  # marks a leaf that the solver moves
_HELD = object()  # and an array that it does not


class Skeleton(NamedTuple):
    """A pytree with markers in place of its arrays."""

    structure: Any
    leaves: tuple[Any, ...]

    def filled(self, free: Sequence[AnyArray], held: Sequence[AnyArray]) -> Any:
        """Rebuild the pytree from its two lists of arrays."""
        arrays = {id(_FREE): iter(free), id(_HELD): iter(held)}
        leaves = (next(arrays[id(leaf)]) if id(leaf) in arrays else leaf for leaf in self.leaves)
        return self.structure.unflatten(leaves)

    def bare(self, free: Sequence[AnyArray]) -> Any:
        """Rebuild it with None for all but the free leaves, as optax takes a model."""
        arrays = iter(free)
        return self.structure.unflatten(
            next(arrays) if leaf is _FREE else None for leaf in self.leaves
        )


def _is_module(node: Any) -> bool:
    return any(kind.__module__.startswith("equinox.") for kind in type(node).__mro__)


def split(tree: Any) -> tuple[list[AnyArray], list[AnyArray], Skeleton]:
    """Return the free leaves as floats, the arrays that are held fixed, and the rest."""

    def in_module(leaf: Any) -> Any:
        if not hasattr(leaf, "dtype"):
            return leaf
        return _FREE if jnp.issubdtype(leaf.dtype, jnp.floating) else _HELD

    def marked(node: Any) -> list[Any]:
        if _is_module(node):
            return list(map(in_module, jax.tree.leaves(node, is_list_of_numbers)))
        is_number = isinstance(node, numbers.Number | list) and not isinstance(node, bool)
        return [_FREE if is_number or hasattr(node, "shape") else node]

    leaves, structure = jax.tree.flatten(tree, is_list_of_numbers)
    nodes = jax.tree.leaves(tree, lambda node: _is_module(node) or is_list_of_numbers(node))
    markers = [marker for node in nodes for marker in marked(node)]
    pairs = list(zip(leaves, markers, strict=True))
    free, held = ([leaf for leaf, marker in pairs if marker is kind] for kind in (_FREE, _HELD))
    # A list of plain numbers in a module is one leaf here, and must be hashable.
    markers = [tuple(marker) if isinstance(marker, list) else marker for marker in markers]
    return [as_floats(leaf, "start") for leaf in free], held, Skeleton(structure, tuple(markers))
