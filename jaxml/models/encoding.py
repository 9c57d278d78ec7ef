"""From a table's named columns, some of them categories, to a matrix; the same way each time."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxml._core.arrays import AnyArray
from jaxml._core.checks import as_real
from jaxml._core.labels import in_order_of
from jaxml.features import column_names
from jaxml.models.tables import MAX_COLUMNS, as_matrix

Levels = tuple[Any, ...]


def levels_of(name: str, values: Any) -> Levels:
    """The categories in use, in their order, or the sorted strings; none for numbers."""
    if isinstance(values, list | tuple) and values and isinstance(values[0], str):
        values = np.array(values, object)
    dtype = getattr(values, "dtype", None)
    if not hasattr(dtype, "categories") and getattr(dtype, "kind", "") not in ("O", "U", "T"):
        return ()
    import pandas as pd

    found = pd.unique(np.asarray(values, object).ravel())
    if not (hasattr(dtype, "categories") or any(isinstance(entry, str) for entry in found)):
        return ()
    if pd.isna(found).any():
        raise ValueError(f"{name} has missing values; fill them in, or drop those rows")
    if hasattr(dtype, "categories"):
        return tuple(dtype.categories[dtype.categories.isin(found)].tolist())  # type: ignore[union-attr]
    if mixed := [entry for entry in found if not isinstance(entry, str)]:
        raise ValueError(f"{name} mixes text with numbers such as {mixed[0]!r}; make it all one")
    return tuple(sorted(map(str, found)))


def codes_among(name: str, values: Any, levels: Levels) -> np.ndarray:
    import pandas as pd

    entries = np.asarray(values, object)
    codes = pd.Index(levels, object).get_indexer(entries.ravel())
    if (codes < 0).any():
        known = ", ".join(map(repr, levels[:10]))
        unseen = entries.ravel()[codes.argmin()]
        raise ValueError(
            f"{name} has the level {unseen!r}, which the fit did not see; it saw {known}"
        )
    return codes.reshape(entries.shape)


@partial(jnp.vectorize, signature="(m)->(m)")
def _ranks(row: jax.Array) -> jax.Array:
    return jnp.searchsorted(jnp.sort(row), row)


def as_codes(name: str, labels: Any) -> AnyArray:
    """Numbers from 0, below the length of a row, that are equal where a row's labels are."""
    if levels := levels_of(name, labels):
        labels = codes_among(name, labels, levels)
    elif not isinstance(labels, jax.Array):
        labels = np.asarray(labels)
        if (labels != labels).any():
            raise ValueError(f"{name} has missing values; fill them in, or drop those rows")
    if labels.ndim == 0:
        return labels
    if isinstance(labels, jax.Array):
        return _ranks(labels)
    return np.apply_along_axis(lambda row: np.unique(row, return_inverse=True)[1], -1, labels)


@dataclass(frozen=True)
class Columns:
    """How a model read its X."""

    given: tuple[str, ...]  # the names, before any category is expanded
    named: bool  # whether they came from a data frame
    # For each column of categories: its place, its levels, and how many lead that get no indicator.
    categories: tuple[tuple[int, Levels, int], ...] = ()

    @staticmethod
    def of(X: Any, intercept: bool) -> tuple["Columns", AnyArray]:
        """With its matrix. As in R, the first level is the baseline, once there is a constant."""
        if hasattr(X, "to_frame") and levels_of("X", X):
            X = X.to_frame(X.name or "x1")
        categories: list[tuple[int, Levels, int]] = []
        is_frame = hasattr(X, "columns") and hasattr(X, "iloc")
        for place, dtype in enumerate(X.dtypes if is_frame else ()):
            name = f"column {X.columns[place]} of X"
            if dtype.kind not in "biuf" and (levels := levels_of(name, X.iloc[:, place])):
                if len(levels) > MAX_COLUMNS:
                    raise ValueError(
                        f"{name} has {len(levels):,} levels; is it an id, or a number?"
                    )
                categories.append((place, levels, int(intercept or bool(categories))))
        if not categories:
            matrix = as_matrix(X)
            return Columns(column_names(X, matrix.shape[-1]), hasattr(X, "columns")), matrix
        columns = Columns(tuple(map(str, X.columns)), True, tuple(categories))
        return columns, as_matrix(columns._expanded(X))

    @property
    def names(self) -> tuple[str, ...]:
        """Of the matrix's columns."""
        if not self.categories:
            return self.given
        names = [[name] for name in self.given]
        for place, levels, skipped in self.categories:
            names[place] = [f"{self.given[place]}[{level}]" for level in levels[skipped:]]
        return tuple(name for group in names for name in group)

    def matrix(self, X: Any) -> AnyArray:
        """New examples, or one. A data frame's columns are matched by name."""
        X = in_order_of(self.given, X, "X") if self.named else X
        if self.categories and hasattr(X, "iloc"):
            is_one = X.ndim == 1 and list(map(str, X.index)) == list(self.given)
            frame = X.to_frame().T.infer_objects() if is_one else X.to_frame() if X.ndim == 1 else X
            return self._expanded(frame)[0 if is_one else slice(None)]
        data, count = as_real("X", X), len(self.names)
        if self.categories and count == len(self.given):  # levels could pass for indicators
            raise ValueError(f"the fit had categories, so X must be a data frame of {self.given}")
        data = data[:, None] if data.ndim == 1 and count == 1 else data
        if data.shape[-1:] != (count,):
            raise ValueError(
                f"X has shape {data.shape}, but the model was fitted to {count} columns"
            )
        return data

    def _expanded(self, frame: Any) -> np.ndarray:
        categories = {place: (levels, skipped) for place, levels, skipped in self.categories}
        parts = []
        for place, given in enumerate(self.given):
            name, column = f"column {given} of X", frame.iloc[:, place]
            if place in categories:
                levels, skipped = categories[place]
                parts.append(
                    codes_among(name, column, levels)[:, None] == np.arange(skipped, len(levels))
                )
            else:
                parts.append(as_real(name, column))
        return np.column_stack(parts).astype(float)
