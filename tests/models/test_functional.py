import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

from jaxml import fit_functional


def equation_one(inputs, targets, query, k):
    d = ((inputs - query) ** 2).sum(1)
    near = np.argsort(d)[:k]
    return np.average(targets[near], 0, 1 - d[near] / d.max())


@pytest.mark.parametrize("k", [1, 3, 40])
def test_matches_the_formula(k, rng, x64):
    inputs, targets, queries = (
        1e6 + rng.normal(size=(40, 9)),
        rng.normal(size=(40, 4)),
        1e6 + rng.normal(size=(6, 9)),
    )
    expected = np.array([equation_one(inputs, targets, query, k) for query in queries])
    assert_allclose(
        fit_functional(inputs, targets, neighbors=k).predict(queries.reshape(2, 3, 9)),
        expected.reshape(2, 3, 4),
    )
    assert_allclose(
        jax.jit(lambda a, b, q: fit_functional(a, b, neighbors=k).predict(q))(
            inputs, targets, queries
        ),
        expected,
    )


def test_degenerate_neighbourhoods():
    assert fit_functional(np.ones((3, 2)), [[1], [2], [6]]).predict([1, 1]) == pytest.approx([3])
    assert fit_functional([[0, 0]], [[5]], neighbors=1).predict([1, 1]) == [5]
    with pytest.raises(ValueError, match="only 2 training curves"):
        fit_functional(np.eye(2), np.eye(2))
    with pytest.raises(ValueError, match=r"inputs\[1\] is nan"):
        fit_functional(np.eye(3), np.eye(3)).predict([0, np.nan, 0])


def test_cross_validation_smooths_noise_and_follows_signal(rng):
    inputs = rng.random((200, 1))
    assert fit_functional(inputs, rng.normal(size=(200, 9)), neighbors=None).neighbors == 50
    assert fit_functional(inputs, np.sin(30 * inputs), neighbors=None).neighbors <= 2


@pytest.mark.parametrize("m", [12, 60])
def test_ridge_matches_scikit_learn_at_the_best_penalty(m, rng):
    inputs, w = rng.normal(size=(m, 20)), rng.uniform(0.5, 2, m)
    targets, w = inputs[:, :3] * 3 + rng.normal(size=(m, 3)), w / w.sum()
    model = fit_functional(inputs, targets, "ridge", weights=w)
    assert_allclose(
        model.predict(inputs + 1),
        Ridge(float(model.penalty)).fit(inputs, targets, w).predict(inputs + 1),
    )

    def left_out_error(alpha):
        fits = (Ridge(alpha).fit(inputs, targets, w * (np.arange(m) != i)) for i in range(m))
        return sum(
            w[i] * ((fit.predict(inputs[[i]]) - targets[i]) ** 2).sum()
            for i, fit in enumerate(fits)
        )

    step, best = 10 ** (1 / 3), float(model.penalty)
    assert left_out_error(best) < 1.0001 * min(
        left_out_error(best * step), left_out_error(best / step)
    )


@pytest.mark.parametrize("k", [1, 3, 12, 13])
def test_many_training_curves_are_searched_in_blocks(k, rng):
    inputs, targets = rng.normal(size=(2, 14_001, 3))
    queries = rng.normal(size=(1300, 3))
    found = fit_functional(inputs, targets, neighbors=k).predict(queries)
    assert_allclose(found[::13], [equation_one(inputs, targets, q, k) for q in queries[::13]])


def test_identical_training_curves_are_each_used_once():
    targets = np.arange(5000.0)[:, None]
    assert fit_functional(np.ones((5000, 2)), targets).predict([1, 1]) == pytest.approx([1])
