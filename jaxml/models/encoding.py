"""From a table's named columns, some of them categories, to a matrix; the same way each time."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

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
    """Return the categories in use, in their order, or the sorted strings; none for numbers."""
    if isinstance(values, list | tuple) and any(isinstance(entry, str) for entry in values):
        values = np.array(values, object)
    dtype = getattr(values, "dtype", None)
    if not hasattr(dtype, "categories") and getattr(dtype, "kind", "") not in ("O", "U", "T"):
        return ()
    import pandas as pd

    found = pd.unique(np.asarray(values, object).ravel())
    if not (hasattr(dtype, "categories") or any(isinstance(entry, str) for entry in found)):
        return ()
    found = found[~pd.isna(found)]
    if hasattr(dtype, "categories"):
        return tuple(dtype.categories[dtype.categories.isin(found)].tolist())  # type: ignore[union-attr]
    if mixed := [entry for entry in found if not isinstance(entry, str)]:
        raise ValueError(f"{name} mixes text with numbers such as {mixed[0]!r}; make it all one")
    return tuple(sorted(map(str, found)))


def codes_among(name: str, values: Any, levels: Levels) -> np.ndarray:
    """Return each value's place among the levels, as a float; NaN where the value is missing."""
    import pandas as pd

    entries = np.asarray(values, object)
    codes = pd.Index(levels, object).get_indexer(entries.ravel()).reshape(entries.shape)
    unknown = entries[codes < 0]
    if len(unseen := unknown[~pd.isna(unknown)]):
        known = ", ".join(map(repr, levels[:10]))
        raise ValueError(
            f"{name} has the level {unseen[0]!r}, which the fit did not see; it saw {known}"
        )
    return np.where(codes < 0, np.nan, codes)


def two_classes(y: Any, classes: Levels = ()) -> tuple[Any, Levels]:
    """Turn strings or categories into 0 and 1, and return them too; numbers stay as they are.

    The later is the positive class, unless the `classes` of an earlier fit are given.
    """
    if not (levels := levels_of("y", y)):
        return y, classes
    classes = classes or levels
    if len(classes) != 2:
        raise ValueError(f"y has {len(classes)} labels, such as {classes[0]!r}; it needs two")
    return codes_among("y", y, classes), classes


@partial(jnp.vectorize, signature="(m)->(m)")
def _ranks(row: jax.Array) -> jax.Array:
    return jnp.searchsorted(jnp.sort(row), row)


def as_codes(name: str, labels: Any) -> AnyArray:
    """Number the labels in each row from 0, and below the row's length. A missing one is -1."""
    if isinstance(labels, jax.Array):
        return jnp.where(labels != labels, -1, _ranks(labels)) if labels.ndim else labels
    import pandas as pd

    levels_of(name, labels)  # which refuses a mixture of text and numbers
    labels = np.asarray(labels, None if hasattr(labels, "dtype") else object)
    if labels.ndim == 0:
        return np.zeros((), int)
    return np.apply_along_axis(lambda row: pd.factorize(row)[0], -1, labels)


class Category(NamedTuple):
    """A column of categories."""

    place: int
    levels: Levels
    skipped: int  # leading levels that get no indicator


@dataclass(frozen=True)
class Columns:
    """How a model read its X."""

    given: tuple[str, ...]  # the names, before any category is expanded
    named: bool  # whether they came from a data frame
    categories: tuple[Category, ...] = ()

    @staticmethod
    def of(X: Any, intercept: bool, rows: np.ndarray | None = None) -> tuple["Columns", AnyArray]:
        """Read X, and return its matrix too.

        As in R, a category's first level is the baseline, once there is a constant. Given a mask
        of `rows`, a frame's other rows become NaN, and their levels do not count.
        """
        if hasattr(X, "to_frame") and levels_of("X", X):
            X = X.to_frame(X.name or "x1")
        if rows is not None:
            X = X.where(np.broadcast_to(rows[:, None], X.shape))
        categories: list[Category] = []
        is_frame = hasattr(X, "columns") and hasattr(X, "iloc")
        for place, dtype in enumerate(X.dtypes if is_frame else ()):
            name = f"column {X.columns[place]} of X"
            if dtype.kind not in "biuf" and (levels := levels_of(name, X.iloc[:, place])):
                if len(levels) > MAX_COLUMNS:
                    raise ValueError(
                        f"{name} has {len(levels):,} levels; is it an id, or a number?"
                    )
                categories.append(Category(place, levels, int(intercept or bool(categories))))
        if not categories:
            matrix = as_matrix(X)
            return Columns(column_names(X, matrix.shape[-1]), hasattr(X, "columns")), matrix
        columns = Columns(tuple(map(str, X.columns)), True, tuple(categories))
        return columns, as_matrix(columns._expanded(X))

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the matrix's columns."""
        if not self.categories:
            return self.given
        names = [[name] for name in self.given]
        for place, levels, skipped in self.categories:
            names[place] = [f"{self.given[place]}[{level}]" for level in levels[skipped:]]
        return tuple(name for group in names for name in group)

    def matrix(self, X: Any) -> AnyArray:
        """Return the matrix of new examples, or one. A data frame's columns are matched by name."""
        X = in_order_of(self.given, X, "X") if self.named else X
        if self.categories and hasattr(X, "iloc"):
            is_one = X.ndim == 1 and list(map(str, X.index)) == list(self.given)
            frame = X.to_frame().T.infer_objects() if is_one else X.to_frame() if X.ndim == 1 else X
            return self._expanded(frame)[0 if is_one else slice(None)]
        data = as_real("X", X)
        count = len(self.names)
        if self.categories and count == len(self.given):  # levels could pass for indicators
            raise ValueError(f"the fit had categories, so X must be a data frame of {self.given}")
        data = data[:, None] if data.ndim == 1 and count == 1 else data
        if data.shape[-1:] != (count,):
            raise ValueError(
                f"X has shape {data.shape}, but the model was fitted to {count} columns"
            )
        return data

    def _expanded(self, frame: Any) -> np.ndarray:
        """Return a frame's matrix. A missing level makes each of its indicators NaN."""
        categories = {category.place: category for category in self.categories}
        parts = []
        for place, given in enumerate(self.given):
            name = f"column {given} of X"
            column = frame.iloc[:, place]
            if category := categories.get(place):
                codes = codes_among(name, column, category.levels)[:, None]
                indicators = codes == np.arange(category.skipped, len(category.levels))
                parts.append(np.where(np.isnan(codes), np.nan, indicators))
            else:
                parts.append(np.asarray(as_real(name, column)))
        return np.column_stack(parts).astype(float, copy=False)
