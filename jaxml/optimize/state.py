"""The records that Newton's method works with. There are p parameters, in one vector."""

from collections.abc import Callable
from enum import Enum
from typing import Generic, NamedTuple

import jax
from jax import Array

from jaxml._core.arrays import A
from jaxml._core.status import Status


class Derivatives(NamedTuple, Generic[A]):
    """The loss L, its gradient g, (p,), and its Hessian H, (p, p), at one point."""

    value: A
    grad: A
    hessian: A

    @staticmethod
    def of(loss: Callable[[Array], Array], params: Array) -> "Derivatives[Array]":
        """Take them by autodiff."""
        value, grad = jax.value_and_grad(loss)(params)
        return Derivatives(value, grad, jax.hessian(loss)(params))


class Rule(NamedTuple):
    """When to stop. `stopping.py` derives the tests."""

    max_steps: Array | int
    tol: float  # on each parameter's step, relative to that parameter
    shared_tol: float  # or relative to all the parameters, measured by their curvature
    # For a convex loss: give up when the curvature in some direction falls to this share of its
    # peak. None is for any loss, and is compared with rounding and the present curvature alone.
    flatness: Array | float | None = None


class IfIndefinite(Enum):
    """What to do where the Hessian is not safely positive definite."""

    STOP = "stop, with the status SINGULAR"
    MODIFY = "make its eigenvalues positive, and go on"


class State(NamedTuple):
    """An iterate θ, with the step from it and what the stopping tests remember."""

    params: Array
    here: Derivatives[Array]
    step: Array  # the whole Newton step s from here
    length: Array  # the share t of it to try next
    start: Array
    start_value: Array
    peak: Array  # the largest curvature that each parameter has had
    is_definite: Array  # whether the Hessian here is safely positive definite
    drifting: Array  # for how many steps the parameters have moved to no effect
    steps: Array  # taken so far; -1 until the loss is known at the start
    status: Array

    @property
    def trial(self) -> Array:
        """The point θ + t s at which the loss is wanted next."""
        return self.params + self.length * self.step

    @property
    def running(self) -> Array:
        """Whether no test has stopped it yet."""
        return self.status == int(Status.RUNNING)

    @property
    def decrement(self) -> Array:
        """Newton's decrement, squared: gᵀH⁻¹g, twice what the step should take off the loss."""
        return -(self.here.grad * self.step).sum()
