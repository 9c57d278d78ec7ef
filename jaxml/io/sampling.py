"""Evenly spread samples of an input whose size is not known until it has been read."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_GOLDEN_RATIO = (5**0.5 - 1) / 2  # its multiples fill the unit interval more evenly than any others


def in_spread_order(items: Sequence[T]) -> list[T]:
    """Reorder items so that the first few, however many, are spread over the whole list."""
    # Those whose multiple falls in an interval from zero are about equally far apart.
    return [items[k] for k in sorted(range(len(items)), key=lambda k: k * _GOLDEN_RATIO % 1)]


def evenly(items: Iterable[T], most: int, prepare: Callable[[T], R]) -> list[R]:
    """Prepare and keep every nth item. Whenever there are over `most`, every other one goes."""
    kept: list[R] = []
    stride = 1
    for number, item in enumerate(items):
        if number % stride == 0:
            kept.append(prepare(item))
        if len(kept) > most:
            kept = kept[::2]
            stride *= 2
    return kept
