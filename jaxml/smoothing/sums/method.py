"""What a fast way to a window's sums must provide, and what it is told about the job."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from jaxml._core.loops import Stepping
from jaxml.smoothing.grids import Grid
from jaxml.smoothing.kernels import Kernel
from jaxml.smoothing.local_fit import Data, LocalModel
from jaxml.smoothing.sums.normal_equations import Sums

# It takes the sums for some queries, and the same queries' entries of the arrays that were `given`.
Finish = Callable[[Sums, Any], Any]

# Methods are chosen by these, in nanoseconds on one core. Other devices are taken to be alike.
TAP_COST = 1.7  # of one value of the kernel
PRODUCT_COST = 0.02  # of multiplying one curve by it
MOVE_COST = 0.5  # of copying a number into a tile
_LARGE_JOB = 2**21  # points
_SAMPLE = 8  # grids that are looked at to choose a method, if each curve has its own


class Geometry(NamedTuple):
    """Sorted rows, in float64, that end in NaN where points are missing."""

    x: np.ndarray  # (grids or 1, n)
    queries: np.ndarray  # (grids or 1, m)
    bandwidth: np.ndarray  # (grids or 1, 1)


class Job(NamedTuple):
    """What is known before compiling."""

    model: LocalModel
    n: int  # points in a curve, with any padding
    m: int  # queries
    all_curves: int
    curves: int  # that share each grid, in one chunk
    products: int  # of each curve with each tap
    dtype: np.dtype
    geometry: Geometry | None  # None if any of it is traced
    on_data: bool  # the queries are the points
    on_cpu: bool

    @property
    def is_large(self) -> bool:
        """Whether running it takes about as long as compiling a larger program would."""
        return self.all_curves * self.n >= _LARGE_JOB

    @property
    def tile(self) -> int:
        """The queries that share their points, in one matrix product."""
        if self.curves < 8:
            return 16
        return 32 if self.on_cpu else 128

    def sampled(self) -> "Job":
        """Return the job with a few of its grids, evenly spread; or itself if it has no more."""
        if self.geometry is None or (grids := max(map(len, self.geometry))) <= _SAMPLE:
            return self
        stride = -(-grids // _SAMPLE)
        return self._replace(geometry=Geometry(*(rows[::stride] for rows in self.geometry)))

    def rounded(self, width: int) -> int:
        """Round a width up, the more for a small job, so that nearby ones share a program."""
        kept_bits = 1 if self.n * self.all_curves < 2**15 else 3
        step = max(2 ** (width.bit_length() - kept_bits), 4)
        return -(-width // step) * step


class Method(Protocol):
    """A way to the sums, with the shapes to compile it for. It must be hashable.

    A method bounds its own errors, and `repair.py` takes over wherever they matter. So the choice
    of method, and its shapes, can change nothing but the speed.
    """

    @staticmethod
    def supports(kernel: Kernel) -> bool:
        """Say whether its sums are right for a kernel."""

    @classmethod
    def options(cls, job: Job) -> Sequence["Method"]:
        """List the shapes that could do a job."""

    def cost(self, job: Job) -> float:
        """Estimate the nanoseconds for one grid's curves."""

    def layout(self, model: LocalModel, grid: Grid) -> Any:
        """Find, once for any number of fits, the arrays that follow from the grid alone.

        This runs outside the compiled program, so the grid may be NumPy's.
        """

    def sums(
        self,
        model: LocalModel,
        grid: Grid,
        layout: Any,
        data: Data,
        stepping: Stepping,
        finish: Finish,
        given: Any,
    ) -> Any:
        """Return `finish(sums, given)`, which it may call on a few queries at a time.

        The arrays in `given`, and in the result, are (curves or grids, queries or 1).
        """
