"""What pandas objects say about themselves: an index, column names and categories.

Arrays are paired by position, so labels that say otherwise are refused.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np


class Labels(NamedTuple):
    """One axis of a series or a data frame."""

    values: Any  # a pandas index
    are_columns: bool


def _axes(value: Any) -> list[Any]:
    return value.axes if hasattr(value, "iloc") else []


def row_labels(value: Any) -> Labels | None:
    """Return a pandas object's index, or None for anything else."""
    return Labels(axes[0], False) if (axes := _axes(value)) else None


def last_labels(value: Any) -> Labels | None:
    """Return a series's index or a frame's columns, or None for anything else."""
    return Labels(axes[-1], len(axes) > 1) if (axes := _axes(value)) else None


def require_aligned(**arguments: Labels | None) -> None:
    """Raise unless the indexes are equal. Columns may differ, but not just in their order."""
    found = [(name, labels) for name, labels in arguments.items() if labels]
    indexes = [entry for entry in found if not entry[1].are_columns]
    for other, (theirs, also_columns) in (indexes or found)[:1]:
        for name, (ours, are_columns) in found:
            if len(ours) != len(theirs) or ours.equals(theirs):
                continue
            if not (are_columns or also_columns) or set(ours) == set(theirs):
                place = np.argmax(ours.to_numpy(object) != theirs.to_numpy(object))
                raise ValueError(
                    f"the index of {name} does not match that of {other}: at position {place} it"
                    f" has {ours[place]} where {other} has {theirs[place]}; align them with .loc,"
                    " or pass .to_numpy() to pair them by position"
                )


def require_same_rows(arguments: Any) -> None:
    """Raise if one of a loss's arguments, which may be unrelated, has another's rows reordered."""
    first: dict[int, tuple[str, Any]] = {}
    for path, leaf in jax.tree.leaves_with_path(arguments):
        if axes := _axes(leaf):
            name = f"args{jax.tree_util.keystr(path)}"
            other, theirs = first.setdefault(len(axes[0]), (name, axes[0]))
            require_aligned(**{other: Labels(theirs, True), name: Labels(axes[0], True)})


def require_numeric(name: str, value: Any) -> None:
    """Refuse categories, text and dates, whatever numbers they would convert to."""
    if len(_axes(value)) == 2:
        for place, dtype in enumerate(value.dtypes):
            if dtype.kind not in "biuf":
                require_numeric(f"column {value.columns[place]} of {name}", value.iloc[:, place])
        return
    dtype = getattr(value, "dtype", None)
    if hasattr(dtype, "categories"):
        levels = set(dtype.categories)  # type: ignore[union-attr]
        kind = "" if levels <= {0, 1} or levels <= {-1, 1} else "categories"  # an indicator is fine
    elif getattr(dtype, "kind", "") == "O":
        entries = np.asarray(value, object).ravel()
        kind = "text" if any(isinstance(entry, (str, bytes)) for entry in entries) else ""
    else:
        kind = "dates or times" if getattr(dtype, "kind", "") in ("m", "M") else ""
    if kind:
        raise ValueError(
            f"{name} holds {kind}, not real numbers; make indicator columns with"
            " pandas.get_dummies, or convert it yourself if it is a quantity"
        )


def is_row(value: Any, names: Sequence[str]) -> bool:
    """Say whether `value` is a series that holds one example, as `frame.iloc[0]` does."""
    if len(axes := _axes(value)) != 1:
        return False
    return len(names) > 1 or (axes[0].dtype.kind == "O" and names[0] in axes[0])


def in_order_of(names: Sequence[str], value: Any, name: str) -> Any:
    """Take the columns of a data frame, or the entries of one of its rows, by those names."""
    if hasattr(value, "columns"):
        labels = list(value.columns)
    elif is_row(value, names):
        labels = list(value.index)
    else:
        return value
    found = list(map(str, labels))
    if found == list(names):
        return value
    by_name = dict(zip(found, labels, strict=True))
    if missing := [column for column in names if column not in by_name]:
        raise ValueError(
            f"{name} lacks the columns {', '.join(missing[:10])}; name them as in the fit, or pass"
            " .to_numpy() to match them by position"
        )
    if len(set(names)) < len(names):
        raise ValueError(f"the fit's column names repeat, so {name} must have them in its order")
    wanted = [by_name[column] for column in names]
    return value[wanted] if hasattr(value, "columns") else value.loc[wanted]
