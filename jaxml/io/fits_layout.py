"""Where a FITS file's HDUs lie, and a quick way to a few of a table's columns.

CFITSIO cannot say whether a file is whole. It also takes ten times as long to open an SDSS file,
for the sake of its hundreds of columns, as this takes to read it.
"""

import math
import re
from collections.abc import Collection
from functools import lru_cache
from typing import BinaryIO, NamedTuple

import numpy as np

RECORD = 2880  # bytes; headers and data are padded to a whole number of these
_CARD = re.compile(r"(?s)(.{8})(?:= (.{70})|.{72})")
_END = re.compile(rb"(?s)(?:.{80})*?END[ \0]{77}")
_TYPES = {"L": "S1", "B": "u1", "I": ">i2", "J": ">i4", "K": ">i8", "E": ">f4", "D": ">f8"}
_BYTES = {"A": 1, "X": 1 / 8, "C": 8, "M": 16, "P": 8, "Q": 16}
_LONGEST_HEADER = 2**24


class Hdu(NamedTuple):
    """One header, and where its data lie."""

    cards: dict[str, str]  # by their keywords, padded to eight letters
    start: int  # of its data
    size: int

    def text(self, keyword: str) -> str:
        """Return a card's value as text, or "" if there is none."""
        value = self.cards.get(f"{keyword:8}", "").strip()
        return (value.split("'")[1] if value.startswith("'") else value.split("/")[0]).strip()

    def number(self, keyword: str, default: int | None = None) -> int:
        """Return a card's whole number."""
        return int(self.text(keyword) or default)  # type: ignore[arg-type]

    @property
    def shape(self) -> tuple[int, ...]:
        """The lengths of its axes, in NumPy's order."""
        return tuple(self.number(f"NAXIS{j}") for j in range(self.number("NAXIS"), 0, -1))

    @property
    def is_image(self) -> bool:
        """Whether it has an image, which may be tile-compressed."""
        return self.size > 0 and (
            self.text("XTENSION") in ("", "IMAGE") or self.text("ZIMAGE") == "T"
        )

    @property
    def end(self) -> int:
        """Where the next HDU starts."""
        return self.start + self.size + -self.size % RECORD

    @property
    def columns(self) -> list[str]:
        """The names of a table's columns, in lower case."""
        return [self.text(f"TTYPE{j + 1}").lower() for j in range(self.number("TFIELDS", 0))]


def require_signature(start: bytes) -> None:
    """Raise unless a file's first bytes are those of FITS."""
    if not start.startswith(b"SIMPLE"):
        raise ValueError(f"the file is {'not FITS' if start else 'empty'}")


def layout(file: BinaryIO, size: int) -> list[Hdu]:
    """List a file's HDUs. Padding may be missing after the last, or there may be more of it."""
    require_signature(file.read(RECORD))
    hdus: list[Hdu] = []
    while (place := hdus[-1].end if hdus else 0) < size:
        file.seek(place)
        if hdus and not b"XTENSION".startswith(file.read(8)):
            file.seek(place)
            if any(piece.strip(b"\0 \r\n") for piece in iter(lambda: file.read(2**20), b"")):
                raise ValueError(f"the file is corrupt: what follows HDU {len(hdus) - 1} is no HDU")
            break
        file.seek(place)
        hdus.append(_hdu(file, len(hdus)))
        if hdus[-1].start + hdus[-1].size > size:
            raise ValueError(f"the file is truncated, in HDU {len(hdus) - 1}")
    return hdus


def _hdu(file: BinaryIO, number: int) -> Hdu:
    header = bytearray()
    while not (header and b"END" in header[-RECORD:] and _END.match(header[-RECORD:])):
        if len(record := file.read(RECORD)) < RECORD:
            raise ValueError(f"the file is truncated, in the header of HDU {number}")
        header += record
        if len(header) > _LONGEST_HEADER:
            raise ValueError(f"the file is corrupt: the header of HDU {number} has no end")
    hdu = Hdu(dict(_CARD.findall(header.decode("latin-1"))), file.tell(), 0)
    try:
        entries = hdu.number("GCOUNT", 1) * (hdu.number("PCOUNT", 0) + math.prod(hdu.shape or [0]))
        return hdu._replace(size=abs(entries * hdu.number("BITPIX")) // 8)
    except (TypeError, ValueError):
        raise ValueError(f"the file is corrupt: HDU {number} does not give its size") from None


@lru_cache(1024)
def _field(form: str) -> tuple[str, int]:
    """Return a column's NumPy type, and its width in bytes."""
    if not (match := re.match(r"(\d*)([LBIJKEDAXCMPQ])", form)):
        raise ValueError(f"the file is corrupt: {form!r} is no column format")
    count = int(match[1] or 1)
    code = match[2]
    if code in _TYPES:
        return f"({count},)" * (count != 1) + _TYPES[code], count * np.dtype(_TYPES[code]).itemsize
    return f"S{math.ceil(count * _BYTES[code])}", math.ceil(count * _BYTES[code])


def read_columns(file: BinaryIO, hdu: Hdu, wanted: Collection[str]) -> dict[str, np.ndarray]:
    """Read those of the wanted columns that a binary table has, by their names in lower case."""
    file.seek(hdu.start)
    data = file.read(hdu.size)
    rows, stride = hdu.shape
    offset = 0
    found = {}
    for j, name in enumerate(hdu.columns, 1):
        kind, width = _field(hdu.text(f"TFORM{j}"))
        if name in wanted:
            if offset + width > stride or not rows:
                raise ValueError(f"the file is corrupt: it has no data for {name.upper()}")
            column: np.ndarray = np.ndarray(rows, kind, data, offset, stride)
            scale = hdu.text(f"TSCAL{j}") or "1"
            zero = hdu.text(f"TZERO{j}") or "0"
            if column.dtype.kind == "i" and zero == str(2 ** (8 * column.itemsize - 1)):
                column = column.view(f">u{column.itemsize}") ^ int(zero)  # FITS's unsigned
            elif (float(scale), float(zero)) != (1, 0):
                column = column * float(scale) + float(zero)
            found[name] = np.char.strip(column.astype(str)) if column.dtype.kind == "S" else column
        offset += width
    return found
