"""Spectra in text tables: one per row under a row of wavelengths, or in named columns."""

from pathlib import Path

import numpy as np

from jaxml.io.spectra import Spectra, inverse_variance, stack
from jaxml.io.text import Row, Table, is_number, simple_name

LAYOUTS = ("rows", "columns")
UNCERTAINTIES = ("error", "ivar", "none")
_NAMES = {
    "wavelength": "wavelength wavelengths wave lambda lam wl wav λ x angstrom wavelengthangstrom",
    "loglam": "loglam logwave loglambda",
    "flux": "flux fluxes f flam flambda fluxdensity y",
    "error": "error errors err sigma sig std uncertainty unc noise fluxerr fluxerror eflux",
    "ivar": "ivar invvar inversevariance invvariance fluxivar weight weights",
    "variance": "variance var fluxvar",
    "redshift": "z redshift",
    "id": "id name object spectrum targetid file filename",
}
ROLES = {name: role for role, names in _NAMES.items() for name in names.split()}
_NAME_LAYOUT = "say which with --layout rows or --layout columns (layout= in Python)"


def read_table(
    path: Path, layout: str | None, uncertainty: str | None
) -> tuple[Spectra, str, bool]:
    """The spectra, the layout that they were in, and whether its rows had names."""
    table = Table(path)
    first, width = _find_body(table)
    roles = _roles(table, first, width)
    if "flux" in roles and layout != "rows":
        return _from_columns(table, first, roles, uncertainty, path.stem), "columns", False
    labelled = _has_labels(table, first)
    values = table.numbers(first, width, range(labelled, width))
    if (layout or ("rows" if labelled else _guess_layout(values))) == "columns":
        if not 2 <= width <= 3:
            raise ValueError(
                f"there are {width} unnamed columns; add a header such as 'wavelength,flux,error'"
            )
        return (
            _from_columns(table, first, ["wavelength", "flux", ""][:width], uncertainty, path.stem),
            "columns",
            False,
        )

    if len(values) < 2:
        raise ValueError(f"line {table.lines[first][0]} has wavelengths, but no spectra follow it")
    if np.isnan(values[0]).any():
        column = np.isnan(values[0]).argmax() + 1 + labelled
        raise ValueError(f"line {table.lines[first][0]}, column {column}: a wavelength is missing")
    ids = (
        [row.cells[0].strip() for row in table.rows(first + 1)]
        if labelled
        else [f"{path.stem}:{i}" for i in range(1, len(values))]
    )
    return Spectra(values[0], values[1:], ids=ids), "rows", labelled


def _width(row: Row) -> int:
    return max((j + 1 for j, cell in enumerate(row.cells) if cell.strip()), default=0)


def _find_body(table: Table) -> tuple[int, int]:
    """The first row of numbers, below any title and header, and the table's width."""
    last = table.split(*table.lines[-1])
    for index, row in enumerate(table.rows()):
        numbers, width = sum(map(is_number, row.cells)), _width(row)
        # A row as wide as the table that holds a number is data, even if another cell is spoilt.
        if 2 * numbers > width > 1 or (
            numbers and width > 1 and width == _width(last) and table.delimiter != " "
        ):
            narrow = len(row.cells) <= 3  # there, a blank last cell may be missing data
            return index, max(map(_width, table.rows(index))) if narrow and width < len(
                row.cells
            ) else width
        if numbers and index and "flux" in _roles(table, index, width):
            return index, width
    raise ValueError(
        f"line {last.line}: no row of two or more numbers was found; {last.cells[0][:40]!r} starts"
        " the last"
    )


def _roles(table: Table, first: int, width: int) -> list[str]:
    """What each column holds, going by the nearest header above the body; "" if unknown."""
    above = [
        line for line in table.lines[:first] + table.comments if line[0] < table.lines[first][0]
    ]
    for number, line in sorted(above, reverse=True):
        cells = table.split(number, line).cells
        cells = line.split() if len(cells) == 1 else cells  # a comment need not use the delimiter
        roles = [
            ROLES.get(simple_name(cell), "")
            for cell in cells[: max(_width(Row(number, cells)), width)]
        ]
        if "flux" in roles and {"wavelength", "loglam"} & set(roles) and len(roles) >= width:
            return roles
    return []


def _has_labels(table: Table, first: int) -> bool:
    """Whether the first column names the spectra, as a data frame's index does."""
    corner = table.split(*table.lines[first]).cells[0]
    if is_number(corner) or (
        corner.strip() and ROLES.get(simple_name(corner)) not in ("id", "wavelength")
    ):
        return False
    return all(
        not is_number(row.cells[0]) or row.cells[0].strip().isdigit()
        for row in table.rows(first + 1)
    )


def _guess_layout(values: np.ndarray) -> str:
    """Wavelengths run in order, along the first row or down the first column."""
    across, down = (np.diff(line[~np.isnan(line)]) for line in (values[0], values[:, 0]))
    width = values.shape[1]
    rows = across.any() and ((across >= 0).all() or (width > 3 and (across <= 0).all()))
    columns = down.any() and ((down >= 0).all() or (down <= 0).all())
    if (
        rows and columns and width > 3
    ):  # the first fluxes of a few spectra may be in order by chance
        one_drop = down[0] < 3 * down[1:].sum() <= 0
        columns = not one_drop and (len(down) >= 3 or width < 10)
    if rows != columns and (rows or width <= 3 or len(down) >= 3):
        return "rows" if rows else "columns"
    cause = (
        "both the first row and the first column"
        if rows
        else "neither the first row nor the first column"
    )
    raise ValueError(
        f"the layout is ambiguous, as {cause} could be wavelengths in order; {_NAME_LAYOUT}"
    )


def _from_columns(
    table: Table, first: int, roles: list[str], uncertainty: str | None, stem: str
) -> Spectra:
    if repeated := [role for role in roles if role and roles.count(role) > 1]:
        raise ValueError(f"the header has more than one {repeated[0]} column; keep one")
    if not {"error", "ivar", "variance"} & set(roles) and "" in roles[roles.index("flux") :]:
        column = roles.index("", roles.index("flux"))
        if uncertainty is None:
            raise ValueError(
                f"column {column + 1} could be errors or inverse variances; name it in a header, or"
                " pass"
                " --uncertainty error, ivar or none (uncertainty= in Python)"
            )
        roles[column] = "" if uncertainty == "none" else uncertainty
    numeric = [j for j, role in enumerate(roles) if role not in ("", "id")]
    found = dict(
        zip((roles[j] for j in numeric), table.numbers(first, len(roles), numeric).T, strict=True)
    )
    wavelength = found["wavelength"] if "wavelength" in found else 10 ** found["loglam"]
    for role in {"ivar", "variance", "error"} & set(found):
        if np.isnan(found[role]).all():  # an empty column says nothing about the noise
            del found[role]
        elif (negative := found[role] < 0).any():
            place = (
                f"line {table.lines[first + negative.argmax()][0]}, column {roles.index(role) + 1}"
            )
            raise ValueError(f"{place}: the {role} is negative; mark a bad pixel with 0 or a blank")
    weights = None
    if "ivar" in found:
        weights = np.nan_to_num(found["ivar"])
    elif "error" in found or "variance" in found:
        weights = inverse_variance(
            found["error"] if "error" in found else np.sqrt(found["variance"])
        )

    groups: dict[str, list[int]] = {}
    for index, row in enumerate(table.rows(first)):
        groups.setdefault(
            row.cells[roles.index("id")].strip() if "id" in roles else stem, []
        ).append(index)
    return stack(
        [
            Spectra(
                wavelength[rows],
                found["flux"][rows],
                None if weights is None else weights[rows],
                found["redshift"][rows[0]] if "redshift" in found else None,
                [name],
            )
            for name, rows in groups.items()
        ]
    )
