"""Fits as rows of numbers. One array is much quicker to fetch from compiled code than a dozen."""

from typing import NamedTuple

import numpy as np

from jaxml.arrays import Array, namespace
from jaxml.models.glm.inference import Estimate
from jaxml.status import Status, has_failed


class Table(NamedTuple):
    """A row for each member: its `Estimate`, whether that is unsettled, and a note.

    The note is where a quick fit was heading, or which columns a careful one blames.
    """

    rows: Array
    size: int  # of θ, and so of the note

    @staticmethod
    def row(estimate: Estimate, unsettled: Array, note: Array) -> Array:
        """NaN in place of a failed fit. One that only ran out of steps keeps its last iterate."""
        xp, failed = namespace(estimate.status), has_failed(estimate.status)
        numbers = xp.concatenate([xp.ravel(part) for part in estimate[:-3]])
        rest = (xp.ravel(part) for part in (*estimate[-3:], unsettled, note))
        return xp.concatenate([xp.where(failed, np.nan, numbers), *rest])

    @property
    def steps(self) -> Array:
        return self.rows[:, -self.size - 3]

    @property
    def status(self) -> Array:
        return self.rows[:, -self.size - 2]

    @property
    def unsettled(self) -> Array:
        return self.rows[:, -self.size - 1]

    @property
    def note(self) -> Array:
        return self.rows[:, -self.size :]

    def mark_separated(self, members: Array | int) -> None:
        self.rows[members, : -self.size - 4] = np.nan
        self.rows[members, -self.size - 2 : -self.size] = Status.SEPARATED, False

    def estimate(self, batch: tuple[int, ...], dtype: np.dtype) -> Estimate:
        p, rows = self.size, self.rows.reshape(*batch, -1)
        numbers = rows[..., : -p - 4].astype(dtype)
        counters = rows[..., -p - 4 : -p - 1].astype(np.int32)
        params, covariance = numbers[..., :p], numbers[..., p:-5].reshape(*batch, p, p)
        scalars = [numbers[..., k] for k in range(-5, 0)] + [counters[..., k] for k in range(3)]
        return Estimate(params, covariance, *scalars)
