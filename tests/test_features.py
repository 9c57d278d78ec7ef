import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.preprocessing import PolynomialFeatures

from jaxml import polynomial_features


@pytest.mark.parametrize("degree", [1, 2, 4])
def test_matches_scikit_learn(degree, rng, x64):
    X = pd.DataFrame(rng.normal(size=(9, 3)), columns=list("abc"))
    peer = PolynomialFeatures(degree, include_bias=False).fit(X)
    features, names = polynomial_features(X, degree, return_names=True)
    assert_allclose(features, peer.transform(X))
    assert names == list(peer.get_feature_names_out())
    assert_allclose(jax.jit(lambda X: polynomial_features(X, degree))(X.to_numpy()), features)


def test_caps_on_each_power():
    features, names = polynomial_features(
        [[2, 3, 5]], 2, max_power=1, constant=True, return_names=True
    )
    assert names == ["1", "x1", "x2", "x3", "x1 x2", "x1 x3", "x2 x3"]
    assert features.tolist() == [[1, 2, 3, 5, 6, 10, 15]]
    assert polynomial_features([[2, 3]], 9, max_power=[2, 0]).tolist() == [[2, 4]]


def test_too_many_columns():
    with pytest.raises(ValueError, match="100,000"):
        polynomial_features(np.ones((2, 100)), 10)
