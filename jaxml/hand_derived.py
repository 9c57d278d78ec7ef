"""Gradients and Hessians of the losses, derived by hand and written in plain NumPy.

They share no code with `losses`, so each checks the other. `docs/derivations.md` derives them.
Each takes the arguments of its loss. Below, z = Xθ, m counts the examples, and σ is the sigmoid.

Examples:
    >>> squared_grad(np.zeros(1), np.ones((2, 1)), np.array([1.0, 3.0]))
    array([-2.])
"""

from collections.abc import Callable, Iterator

import numpy as np
from numpy import ndarray
from scipy.special import ndtr

_OUTLIER_DENSITY = 1e-6  # the floor of `absorbed_flux`


def _sigmoid(z: ndarray) -> ndarray:
    return np.exp(-np.logaddexp(0, -z))


def squared_grad(params: ndarray, X: ndarray, y: ndarray, link: str = "identity") -> ndarray:
    """Return Xᵀ((μ - y) μ′) / m."""
    mean, rise, _ = _link_terms(link, X @ params)
    return X.T @ ((mean - y) * rise) / len(y)


def squared_hessian(params: ndarray, X: ndarray, y: ndarray, link: str = "identity") -> ndarray:
    """Return Xᵀ diag(μ′² + (μ - y) μ″) X / m."""
    mean, rise, bend = _link_terms(link, X @ params)
    return (X.T * (rise**2 + (mean - y) * bend)) @ X / len(y)


def weighted_squared_grad(params: ndarray, X: ndarray, y: ndarray, weights: ndarray) -> ndarray:
    """Return Xᵀ(w (z - y)) / Σw."""
    return X.T @ (weights * (X @ params - y)) / weights.sum()


def weighted_squared_hessian(params: ndarray, X: ndarray, y: ndarray, weights: ndarray) -> ndarray:
    """Return Xᵀ diag(w) X / Σw."""
    return (X.T * weights) @ X / weights.sum()


def absolute_grad(params: ndarray, X: ndarray, y: ndarray) -> ndarray:
    """Return Xᵀ sign(z - y) / m."""
    return X.T @ np.sign(X @ params - y) / len(y)


def absolute_hessian(params: ndarray, X: ndarray, y: ndarray) -> ndarray:
    """Return zeros, as the loss is linear between its kinks."""
    return np.zeros((len(params), len(params)))


def logistic_grad(params: ndarray, X: ndarray, y: ndarray) -> ndarray:
    """Return -Xᵀ(s σ(-sz)) / m, for the classes s = ±1."""
    sign = np.where(y > 0, 1, -1)
    return -X.T @ (sign * _sigmoid(-sign * (X @ params))) / len(y)


def logistic_hessian(params: ndarray, X: ndarray, y: ndarray) -> ndarray:
    """Return Xᵀ diag(σ(z) σ(-z)) X / m."""
    z = X @ params
    return (X.T * _sigmoid(z) * _sigmoid(-z)) @ X / len(y)


def cost_sensitive_logistic_grad(params: ndarray, X: ndarray, y: ndarray, cost: float) -> ndarray:
    """Return Xᵀ((1 - y) σ(z) - c y σ(-z)) / m."""
    z = X @ params
    return X.T @ np.where(y > 0, -cost * _sigmoid(-z), _sigmoid(z)) / len(y)


def cost_sensitive_logistic_hessian(
    params: ndarray, X: ndarray, y: ndarray, cost: float
) -> ndarray:
    """Return Xᵀ diag((c y + 1 - y) σ(z) σ(-z)) X / m."""
    z = X @ params
    return (X.T * np.where(y > 0, cost, 1) * _sigmoid(z) * _sigmoid(-z)) @ X / len(y)


def exponential_family_grad(
    params: ndarray, X: ndarray, y: ndarray, mean: Callable[[ndarray], ndarray]
) -> ndarray:
    """Return Xᵀ(a′(z) - y) / m, where `mean` is a′."""
    return X.T @ (mean(X @ params) - y) / len(y)


def exponential_family_hessian(
    params: ndarray, X: ndarray, y: ndarray, variance: Callable[[ndarray], ndarray]
) -> ndarray:
    """Return Xᵀ diag(a″(z)) X / m, where `variance` is a″."""
    return (X.T * variance(X @ params)) @ X / len(y)


def _link_terms(link: str, eta: ndarray) -> tuple[ndarray, ...]:
    """Return μ, μ′ and μ″."""
    if link == "probit":
        density = np.exp(-(eta**2) / 2) / np.sqrt(2 * np.pi)
        return ndtr(eta), density, -eta * density
    if link == "logit":
        rise = _sigmoid(eta) * _sigmoid(-eta)
        return _sigmoid(eta), rise, rise * (1 - 2 * _sigmoid(eta))
    if link == "cloglog":
        rise = np.exp(eta - np.exp(eta))
        return -np.expm1(-np.exp(eta)), rise, rise * (1 - np.exp(eta))
    if link == "inverse":
        return 1 / eta, -1 / eta**2, 2 / eta**3
    if link == "log":
        return (np.exp(eta),) * 3
    if link == "identity":
        return eta, 1 + 0 * eta, 0 * eta
    raise ValueError(f"there is no derivation for the link {link!r}")


def _glm_derivatives(
    params: ndarray, X: ndarray, y: ndarray, link: str, linear: float, quadratic: float
) -> tuple[ndarray, ndarray]:
    """Return the gradient and the Hessian, for a variance V = linear μ + quadratic μ²."""
    mean, rise, bend = _link_terms(link, X @ params)
    V = linear * mean + quadratic * mean**2
    slope = linear + 2 * quadratic * mean
    second = rise**2 / V + (mean - y) * (bend / V - rise**2 * slope / V**2)
    return X.T @ ((mean - y) * rise / V) / len(y), (X.T * second) @ X / len(y)


def poisson_grad(params: ndarray, X: ndarray, y: ndarray, link: str = "log") -> ndarray:
    """Return the GLM gradient for the variance μ."""
    return _glm_derivatives(params, X, y, link, 1, 0)[0]


def poisson_hessian(params: ndarray, X: ndarray, y: ndarray, link: str = "log") -> ndarray:
    """Return the GLM Hessian for the variance μ."""
    return _glm_derivatives(params, X, y, link, 1, 0)[1]


def binomial_grad(params: ndarray, X: ndarray, y: ndarray, link: str = "logit") -> ndarray:
    """Return the GLM gradient for the variance μ - μ²."""
    return _glm_derivatives(params, X, y, link, 1, -1)[0]


def binomial_hessian(params: ndarray, X: ndarray, y: ndarray, link: str = "logit") -> ndarray:
    """Return the GLM Hessian for the variance μ - μ²."""
    return _glm_derivatives(params, X, y, link, 1, -1)[1]


def gamma_grad(params: ndarray, X: ndarray, y: ndarray, link: str = "log") -> ndarray:
    """Return the GLM gradient for the variance μ²."""
    return _glm_derivatives(params, X, y, link, 0, 1)[0]


def gamma_hessian(params: ndarray, X: ndarray, y: ndarray, link: str = "log") -> ndarray:
    """Return the GLM Hessian for the variance μ²."""
    return _glm_derivatives(params, X, y, link, 0, 1)[1]


def negative_binomial_grad(
    params: ndarray, X: ndarray, y: ndarray, dispersion: float, link: str = "log"
) -> ndarray:
    """Return the GLM gradient for the variance μ + αμ²."""
    return _glm_derivatives(params, X, y, link, 1, dispersion)[0]


def negative_binomial_hessian(
    params: ndarray, X: ndarray, y: ndarray, dispersion: float, link: str = "log"
) -> ndarray:
    """Return the GLM Hessian for the variance μ + αμ²."""
    return _glm_derivatives(params, X, y, link, 1, dispersion)[1]


def l2_penalty_grad(params: ndarray, strength: float = 1.0) -> ndarray:
    """Return λθ."""
    return strength * params


def l2_penalty_hessian(params: ndarray, strength: float = 1.0) -> ndarray:
    """Return λI."""
    return strength * np.eye(len(params))


def _gda_terms(params: tuple[ndarray, ...], X: ndarray, y: ndarray) -> tuple[ndarray, ...]:
    """Return the classes' shares, P = Σ⁻¹, each class's P Σᵢ rᵢ / m, and P (Σᵢ rᵢrᵢᵀ / m) P."""
    _, means, covariance = params
    member = np.array([y <= 0, y > 0], dtype=float)
    P = np.linalg.inv((covariance + covariance.T) / 2)
    whitened = (X - member.T @ means) @ P
    return member.mean(1), P, member @ whitened / len(y), whitened.T @ whitened / len(y)


def gda_grad(params: tuple[ndarray, ...], X: ndarray, y: ndarray) -> tuple[ndarray, ...]:
    """Return the derivatives in the prior, the means and the covariance."""
    share, P, pull, Q = _gda_terms(params, X, y)
    return share[0] / (1 - params[0]) - share[1] / params[0], -pull, (P - Q) / 2


def gda_hessian(params: tuple[ndarray, ...], X: ndarray, y: ndarray) -> ndarray:
    """Return it in the order of the flattened parameters: prior, means, covariance."""
    share, P, pull, Q = _gda_terms(params, X, y)
    p = len(P)
    transposing = np.eye(p * p).reshape(p, p, -1).swapaxes(0, 1).reshape(p * p, -1)
    symmetric = (np.eye(p * p) + transposing) / 2
    mixed = np.vstack([np.kron(P, row) for row in pull]) @ symmetric
    hessian = np.zeros((1 + 2 * p + p * p,) * 2)
    hessian[0, 0] = share[0] / (1 - params[0]) ** 2 + share[1] / params[0] ** 2
    hessian[1:, 1:] = np.block(
        [
            [np.kron(np.diag(share), P), mixed],
            [mixed.T, (np.kron(P, Q) + np.kron(Q, P) - np.kron(P, P)) @ symmetric / 2],
        ]
    )
    return hessian


def _factor_terms(
    params: tuple[ndarray, ndarray], values: ndarray, weights: ndarray
) -> Iterator[tuple[ndarray, ndarray]]:
    """Yield for each curve P = (F Fᵀ + W⁻¹)⁻¹ and α = P r, both zero at its missing points."""
    mean, F = params
    for value, weight in zip(values, weights, strict=True):
        P = np.linalg.solve(np.eye(len(F)) + weight[:, None] * F @ F.T, np.diag(weight))
        yield P, P @ np.where(weight > 0, value - mean, 0)


def factor_model_grad(
    params: tuple[ndarray, ndarray], values: ndarray, weights: ndarray
) -> tuple[ndarray, ndarray]:
    """Return -α and (P - ααᵀ) F, each as a mean over the curves."""
    terms = list(_factor_terms(params, values, weights))
    return (
        -np.mean([alpha for _, alpha in terms], 0),
        np.mean([P - np.outer(alpha, alpha) for P, alpha in terms], 0) @ params[1],
    )


def factor_model_hessian(
    params: tuple[ndarray, ndarray], values: ndarray, weights: ndarray
) -> ndarray:
    """Return it in the order of the flattened parameters: mean, then factors."""
    F = params[1]
    n, k = F.shape
    total = 0.0
    for P, alpha in _factor_terms(params, values, weights):
        PF = P @ F
        beta = alpha @ F
        D = P - np.outer(alpha, alpha)
        mixed = (np.einsum("ij,l->ijl", P, beta) + np.einsum("il,j->ijl", PF, alpha)).reshape(n, -1)
        skew = np.outer(alpha, beta)
        crossed = np.einsum("im,jl->iljm", skew - PF, PF) + np.einsum("im,jl->iljm", PF, skew)
        factors = np.kron(D, np.eye(k) - F.T @ PF) + np.kron(P, np.outer(beta, beta))
        factors += crossed.reshape(n * k, -1)
        total = total + np.block([[P, mixed], [mixed.T, factors]])
    return np.asarray(total) / len(values)


def _absorbed_terms(
    log_continuum: ndarray, flux: ndarray, noise: ndarray, mixture: tuple[ndarray, ...]
) -> tuple[ndarray, ndarray]:
    """Return the first and second derivatives of each pixel's term, in its log continuum."""
    shares, levels, widths = mixture
    mean = np.exp(log_continuum) * levels
    own = (np.exp(log_continuum) * widths) ** 2
    v = noise + own
    r = flux - mean
    density = shares * np.exp(-(r**2) / (2 * v)) / np.sqrt(2 * np.pi * v)
    posterior = density / (density.sum(0) + _OUTLIER_DENSITY)
    q = own / v
    slope = r * mean / v + q * (r**2 / v - 1)
    bend = (r * mean * (1 - 4 * q) - mean**2 + 2 * q * (1 - 2 * q) * r**2) / v - 2 * q * (1 - q)
    gradient = -(posterior * slope).sum(0)
    return gradient, gradient**2 - (posterior * (slope**2 + bend)).sum(0)


def absorbed_flux_grad(
    params: ndarray, X: ndarray, flux: ndarray, noise: ndarray, mixture: tuple[ndarray, ...]
) -> ndarray:
    """Return Xᵀg / m, for the slopes g of the pixels' terms."""
    return X.T @ _absorbed_terms(X @ params, flux, noise, mixture)[0] / len(flux)


def absorbed_flux_hessian(
    params: ndarray, X: ndarray, flux: ndarray, noise: ndarray, mixture: tuple[ndarray, ...]
) -> ndarray:
    """Return Xᵀ diag(h) X / m, for the curvatures h of the pixels' terms."""
    return (X.T * _absorbed_terms(X @ params, flux, noise, mixture)[1]) @ X / len(flux)
