"""How a fit or a minimisation ended."""

from enum import IntEnum
from functools import reduce
from operator import or_
from typing import Any, Generic

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml._core.arrays import AnyArray, Kind


class Status(IntEnum):
    """How a fit ended. A result's `message` puts it in words."""

    RUNNING = -1
    CONVERGED = 0
    MAX_STEPS = 1
    STALLED = 2
    DIVERGED = 3
    NOT_FINITE = 4
    SINGULAR = 5
    COLLINEAR = 6
    ONE_CLASS = 7
    SEPARATED = 8
    INVALID_DATA = 9
    SADDLE = 10
    BOUNDARY = 11


# The data admit no fit, however hard a solver tries.
_NO_FIT = Status.COLLINEAR, Status.ONE_CLASS, Status.SEPARATED, Status.INVALID_DATA, Status.BOUNDARY
MESSAGES = {
    Status.CONVERGED: "converged",
    Status.MAX_STEPS: "not converged within max_steps",
    Status.STALLED: "no step lowers the loss; it is level or not smooth here",
    Status.DIVERGED: "the loss levels off while the parameters keep growing",
    Status.NOT_FINITE: "the loss or its derivatives are not finite",
    Status.SINGULAR: "the Hessian is singular to working precision",
    Status.COLLINEAR: "the columns are collinear",
    Status.ONE_CLASS: "y holds one class only",
    Status.SEPARATED: "the outcomes are separated, so some coefficients are infinite",
    Status.INVALID_DATA: "the data are not finite, or are out of range",
    Status.SADDLE: "the gradient vanishes, but the loss is lower close by; start elsewhere",
    Status.BOUNDARY: "the likelihood is highest where some mean is at the edge of its range",
}


def is_final(status: Any) -> Any:
    """Say whether a fit has converged, or has shown that the data admit none."""
    return reduce(or_, (status == int(code) for code in (Status.CONVERGED, *_NO_FIT)))


def has_failed(status: AnyArray | Status) -> AnyArray | bool:
    """Say whether a fit has failed. If it only ran out of steps, its last iterate is of use."""
    return (status != int(Status.CONVERGED)) & (status != int(Status.MAX_STEPS))


class Outcome(Generic[Kind]):
    """This is the base of results whose `status` is a `Status` code, or an array of them."""

    status: Kind

    @property
    def converged(self) -> Kind:
        """Whether the status is `CONVERGED`; for a batch, an array."""
        return self.status == int(Status.CONVERGED)

    @property
    def message(self) -> str | Any:
        """The status in words; for a batch, an array of them."""
        return np.vectorize(MESSAGES.get, otypes=[object])(np.asarray(self.status))[()]


def first_status(*cases: tuple[Array | bool, Status], otherwise: Array | Status) -> Array:
    """Return the status of the first case that holds, in compiled code."""
    status = jnp.asarray(otherwise, jnp.int32)
    for holds, code in reversed(cases):
        status = jnp.where(holds, np.int32(code), status)
    return status
