"""Fit a GLM with an optax solver, on all the examples at each step or on random minibatches."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxml._core import linalg
from jaxml._core.arrays import matmul
from jaxml._core.status import Status, first_status
from jaxml.models.glm.inference import Ending, estimate_at
from jaxml.models.glm.objective import Dense, Objective
from jaxml.models.glm.problem import Solver
from jaxml.optimize.first_order import optax_step
from jaxml.optimize.loop import minimize

_CLOSE = 0.5  # standard errors from the optimum, for minibatches; their noise never dies down


def by_optax(loss: Objective, solver: Solver, start: Array) -> Ending:
    """Minimise from `start`, in compiled code."""
    if solver.batch_size is not None:
        return _by_minibatches(loss, solver, start)

    def value(theta: Array) -> Array:
        return loss.derivatives(theta).value  # the compiler drops the rest

    found = minimize(value, start, solver.method, max_steps=solver.max_steps, tol=solver.tol)
    return Ending(found.params, found.steps, found.status)


class _Run(NamedTuple):
    theta: Array
    solver_state: Any
    total: Array  # of the iterates that are averaged


def _by_minibatches(loss: Objective, solver: Solver, start: Array) -> Ending:
    """Take stochastic steps, and average the second half of them to settle their noise."""
    key = jax.random.key(solver.seed)
    size = solver.batch_size or 1
    m = len(loss.problem.y)
    skipped = solver.max_steps // 2

    def step(number: Array, run: _Run) -> _Run:
        drawn = jax.random.randint(jax.random.fold_in(key, number), (size,), 0, m)
        minibatch = replace(
            loss,
            problem=loss.problem.examples(drawn),
            design=Dense(loss.design.Z[drawn]),
            total_weight=loss.total_weight * (size / m),
        )
        new = optax_step(
            solver.method, lambda t: minibatch.derivatives(t).value, run.theta, run.solver_state
        )
        return _Run(new.params, new.solver_state, run.total + new.params * (number >= skipped))

    run = _Run(start, solver.method.init(start), jnp.zeros_like(start))
    run = lax.fori_loop(0, solver.max_steps, step, run)
    theta = run.total / (solver.max_steps - skipped) if solver.max_steps else start
    ending = Ending(theta, jnp.int32(solver.max_steps), jnp.int32(Status.MAX_STEPS))

    here = loss.derivatives(theta)
    newton_step, _ = linalg.solve_positive(here.hessian, -here.grad)
    stderr = estimate_at(loss, ending, here.hessian).stderr
    is_close = jnp.all(abs(matmul(loss.basis, newton_step)) <= _CLOSE * stderr)
    status = first_status(
        (~jnp.isfinite(here.value), Status.NOT_FINITE),
        (is_close, Status.CONVERGED),
        otherwise=Status.MAX_STEPS,
    )
    return ending._replace(status=status)
