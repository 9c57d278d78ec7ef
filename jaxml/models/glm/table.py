"""Fits as rows of numbers. One array is much quicker to fetch from compiled code than a dozen."""

from dataclasses import dataclass
from typing import Generic

import numpy as np

from jaxml._core.arrays import A, Kind, namespace
from jaxml.models.glm.inference import Estimate
from jaxml.status import Status, has_failed


@dataclass
class Table(Generic[Kind]):
    """A row for each member: its `Estimate`, whether that is unsettled, and a note.

    The note is where a quick fit was heading, or which columns a careful one blames.
    """

    rows: Kind
    size: int  # of θ, and so of the note

    @staticmethod
    def row(estimate: Estimate[A], unsettled: A, note: A) -> A:
        """NaN in place of a failed fit. One that only ran out of steps keeps its last iterate."""
        xp, failed = namespace(estimate.status), has_failed(estimate.status)
        numbers = xp.concatenate([xp.ravel(part) for part in estimate[:-3]])
        parts: tuple[A, ...] = xp.where(failed, np.nan, numbers), *estimate[-3:], unsettled, note
        return xp.concatenate(list(map(xp.ravel, parts)))

    @property
    def steps(self) -> Kind:
        return self.rows[:, -self.size - 3]

    @property
    def status(self) -> Kind:
        return self.rows[:, -self.size - 2]

    @property
    def unsettled(self) -> Kind:
        return self.rows[:, -self.size - 1]

    @property
    def note(self) -> Kind:
        return self.rows[:, -self.size :]

    def mark_separated(self: "Table[np.ndarray]", members: np.ndarray | int) -> None:
        self.rows[members, : -self.size - 4] = np.nan
        self.rows[members, -self.size - 2 : -self.size] = Status.SEPARATED, False

    def estimate(self, batch: tuple[int, ...], dtype: np.dtype) -> Estimate[Kind]:
        p, rows = self.size, self.rows.reshape(*batch, -1)
        numbers = rows[..., : -p - 4].astype(dtype)
        counters = rows[..., -p - 4 : -p - 1].astype(np.int32)
        params, covariance = numbers[..., :p], numbers[..., p:-5].reshape(*batch, p, p)
        scalars = [numbers[..., k] for k in range(-5, 0)] + [counters[..., k] for k in range(3)]
        return Estimate(params, covariance, *scalars)
