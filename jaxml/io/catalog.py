"""Match spectra to a catalogue's rows, and take its redshifts and its word on them."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxml.io import identifiers, quality
from jaxml.io.catalog_files import REDSHIFTS, read_catalog
from jaxml.io.errors import CatalogError, about
from jaxml.io.spectra import PER_SPECTRUM, Spectra

_HIGHEST = 15  # past any measured redshift, and brighter than a survey's magnitudes
_SAME_REDSHIFT = 1e-6  # float32 copies of one number differ by less
_FARTHEST = 5 / 3600  # degrees between two positions of one object


class _Index:
    """Finds the rows that have a numeric key."""

    def __init__(self, keys: np.ndarray) -> None:
        """Index `keys`, which has one key, or several, for each row of the catalogue."""
        places = np.flatnonzero(keys > 0)
        places = places[keys.ravel()[places].argsort(kind="stable")]
        self.keys = keys.ravel()[places].astype(np.int64)
        self.rows = places // keys[0].size

    def __getitem__(self, key: Any) -> list[int]:
        if not re.fullmatch(r"\d{1,19}", str(key)) or int(key) >= 2**63:
            return []
        first, past = (self.keys.searchsorted(int(key), side) for side in ("left", "right"))
        return self.rows[first:past].tolist()


def _observation(plate: Any, mjd: Any, fibre: Any) -> Any:
    """Pack an SDSS observation into one key, with 20 bits for each part; 0 if it is none."""
    plate, mjd, fibre = (np.asarray(part, np.int64) for part in (plate, mjd, fibre))
    return np.where(
        (plate > 0) & (fibre >= 0) & (fibre < 2**20), plate << 40 | mjd << 20 | fibre, 0
    )


def _endings(name: str) -> list[str]:
    """List an identifier without a file's suffix, and then without each of its folders in turn."""
    plain = re.sub(r"(\.(fits?|fts|e?csv|tsv|txt|dat|gz|fz))+$", "", name.strip().lower())
    parts = re.split(r"[/\\]", plain)
    return ["/".join(parts[start:]) for start in range(len(parts))]


class Catalog:
    """A table of objects, indexed by every key that it has. `roles` says which columns to read."""

    def __init__(self, path: Path, roles: dict[str, str] = REDSHIFTS) -> None:
        with about(path):
            columns, self.names = read_catalog(path, roles)
        self.path = path
        self.columns = columns
        self.indexes: dict[str, _Index] = {
            role: _Index(columns[role])
            for role in ("targetid", "thing_id", "catalogid")
            if role in columns
        }
        for triple in (("plate", "mjd", "fiberid"), ("plates", "mjds", "fiberids")):
            if set(triple) <= columns.keys():
                self.indexes[triple[0]] = _Index(_observation(*(columns[r] for r in triple)))
        # An id may be a file's name, with as much or as little of its folder as tells it apart.
        self.by_name: dict[str, list[int]] = defaultdict(list)
        self.by_ending: dict[str, list[int]] = defaultdict(list)
        for row, name in enumerate(columns.get("id", ())):
            whole, *shorter = _endings(identifiers.from_ascii(str(name)))
            self.by_name[whole].append(row)
            for ending in shorter:
                self.by_ending[ending].append(row)

    def rows(self, spectra: Spectra) -> list[list[int]]:
        """List each spectrum's rows: those for that observation, or else those for its object."""
        fields = (spectra.filled(name).tolist() for name in ("ids", "object_id", "ra", "dec"))
        return list(map(self._rows, *fields))

    def _rows(self, name: str, thing: str, ra: float, dec: float) -> list[int]:
        def among(role: str, key: Any) -> list[int]:
            return self.indexes[role][key] if role in self.indexes else []

        whole, *shorter = _endings(name)
        parts = re.fullmatch(r"spec-(\d{1,6})-(\d{1,6})-(\d{1,18})", [whole, *shorter][-1])
        key = _observation(*map(int, parts.groups())) if parts else ""
        options = [among("targetid", name), among("plate", key), among("plates", key)]
        options += [self.by_name.get(whole, []), self.by_ending.get(whole, [])]
        if rows := next(filter(None, [*options, *map(self.by_name.get, shorter)]), None):
            return rows
        rows = among("thing_id", thing) or among("catalogid", thing) or among("targetid", thing)
        if {"ra", "dec"} <= self.columns.keys():  # THING_ID changes from release to release
            east = ((self.columns["ra"][rows] - ra + 180) % 360 - 180) * np.cos(np.radians(dec))
            far = np.hypot(east, self.columns["dec"][rows] - dec) > _FARTHEST
            rows = np.compress(~far, rows).tolist()
        if parts and "mjd" in self.columns:
            return [row for row in rows if self.columns["mjd"][row] == int(parts[2])] or rows
        return rows

    def applied(self, spectra: Spectra, vouches: bool = True) -> Spectra:
        """Give the spectra that it lists its redshifts, positions and extinctions."""
        fields = {name: spectra.filled(name).tolist() for name in PER_SPECTRUM}
        changed = {"redshift", "in_catalog"}
        for number, rows in enumerate(self.rows(spectra)):
            if (row := self._best(spectra.ids[number], rows)) is not None:
                entry = {role: column[row].tolist() for role, column in self.columns.items()}
                veto = _veto(entry, fields["veto"][number], fields["zwarn"][number], vouches)
                said = _said(entry) | {"veto": veto}
                for name, value in said.items():
                    fields[name][number] = value
                changed |= said.keys()
        return replace(spectra, **{name: fields[name] for name in changed})

    def _best(self, name: str, rows: list[int]) -> int | None:
        """Choose the row that gives an object its redshift, if any does."""
        z = self.columns["redshift"]
        rows = [row for row in rows if z[row] > -1]
        if "primary" in self.columns:
            rows = [row for row in rows if self.columns["primary"][row] > 0] or rows
        if not rows:
            return None
        if np.ptp(z[rows]) > _SAME_REDSHIFT:
            raise CatalogError(f"{self.path}: it gives {name} more than one redshift")
        if z[rows[0]] > _HIGHEST:
            raise CatalogError(
                f"{self.path}: it gives {name} a redshift of {z[rows[0]]:g}; is that column a"
                " magnitude?"
            )
        return rows[0]


def _veto(entry: dict[str, Any], own: str, own_zwarn: int, vouches: bool) -> str:
    """Return a spectrum's veto, given its own and its row in a catalogue.

    A catalogue of quasars vouches for the redshift and class of what it lists, but not for the
    observation. A pipeline's catalogue lists everything, so its own columns decide.
    """
    status = int(np.nan_to_num(entry.get("status", 0)))
    zwarn = int(np.nan_to_num(entry.get("zwarn", 0)))
    # A file's own warning is about this observation, and the catalogue's may be about another.
    listed = quality.observation_veto(status, zwarn=zwarn if own_zwarn < 0 else 0)
    if veto := quality.despite_vouching(own) or listed:
        return veto
    if entry.get("is_quasar", 1) <= 0:
        return "the catalogue says that it is no quasar"
    from_pipeline = {"zwarn", "class"} <= entry.keys() and "afterburner" not in entry
    if vouches and not from_pipeline:
        return ""
    return quality.redshift_veto(zwarn, entry.get("class", ""))


def _said(entry: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of `Spectra` that a catalogue's row settles."""
    said = {
        name: entry[name]
        for name in ("redshift", "ra", "dec")
        if not np.isnan(entry.get(name, np.nan))
    }
    if np.shape(entry.get("extinction", 0)) == (5,):
        entry = {"ebv": quality.ebv_from_extinction(entry["extinction"])} | entry
    said |= {name: entry[name] for name in ("ebv", "zwarn") if entry.get(name, -1) >= 0}
    things = [
        entry[role] for role in ("targetid", "thing_id", "catalogid") if entry.get(role, 0) > 0
    ]
    return said | {"in_catalog": True} | ({"object_id": str(things[0])} if things else {})
