"""The fast ways to the sums over each window, and the choice among them.

`method.py` has their protocol, and `normal_equations.py` turns their sums into a fit.
"""

from jaxml.smoothing.sums.band import Band
from jaxml.smoothing.sums.lattice import Lattice
from jaxml.smoothing.sums.method import Job, Method
from jaxml.smoothing.sums.running_sums import RunningSums
from jaxml.smoothing.sums.series import Series

METHODS: list[type[Method]] = [Band, Lattice, Series, RunningSums]

# With so few pairs of a query and a point, one small program can take them all, at any bandwidth.
_FEW_PAIRS = 2**20


def has_few_pairs(job: Job) -> bool:
    """Say whether pairing every query with every point takes less time than compiling would."""
    return job.all_curves * job.n * job.m * (1 / job.curves + 1 / 16) < _FEW_PAIRS


def choose_method(job: Job) -> Method:
    """Return the cheapest method that supports the job's kernel."""
    if has_few_pairs(job):
        return Band.over_everything(job)
    suitable = [method for method in METHODS if method.supports(job.model.kernel)]
    sampled = job.sampled()
    options = [option for method in suitable for option in method.options(sampled)]
    best = min(options, key=lambda option: option.cost(job))
    if sampled is job:
        return best
    # Its shapes must hold the tiles of every grid. Only the series and the lattice may have none.
    options = list(type(best).options(job)) or [*Series.options(job), *Lattice.options(job)]
    return min(options, key=lambda option: option.cost(job))
