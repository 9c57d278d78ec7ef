"""A fitted GLM as text, and as data frames."""

from typing import Any

import numpy as np

from jaxml.models.glm.wald import Fitted

_SCORES = "dispersion", "log_likelihood", "deviance", "null_deviance", "aic", "bic", "message"


def _tests(fit: Fitted, level: float) -> dict[str, np.ndarray]:
    """Return the columns of a table of coefficients, with the members end to end."""
    interval = fit.conf_int(level)
    columns = {
        "estimate": fit.params,
        "stderr": fit.stderr,
        "statistic": fit.statistics,
        "pvalue": fit.pvalues,
        "lower": interval[..., 0],
        "upper": interval[..., 1],
    }
    return {name: np.asarray(values).ravel() for name, values in columns.items()}


def coefficients(fit: Fitted, level: float) -> Any:
    """Return a data frame with a row for each coefficient of each member."""
    import pandas as pd

    index = pd.Index(fit.names)
    if fit.status.ndim:
        index = pd.MultiIndex.from_product([*map(range, fit.status.shape), fit.names])
    return pd.DataFrame(_tests(fit, level), index)


def members(fit: Fitted) -> Any:
    """Return a data frame with a row for each member."""
    import pandas as pd

    columns = [
        (name + suffix, np.asarray(values)[..., k].ravel())
        for suffix, values in (("", fit.params), (" stderr", fit.stderr), (" p", fit.pvalues))
        for k, name in enumerate(fit.names)
    ]
    scores = (*_SCORES, "dropped") if fit.dropped.any() else _SCORES
    columns += [(name, np.ravel(getattr(fit, name))) for name in scores]
    table = pd.DataFrame(dict(enumerate(values for _, values in columns)))
    table.columns = [name for name, _ in columns]  # a user's column may be called "aic" too
    if fit.status.ndim > 1:
        table.index = pd.MultiIndex.from_product(list(map(range, fit.status.shape)))
    return table


def text(fit: Fitted, level: float) -> str:
    """Describe a single fit."""
    import pandas as pd

    statistic = "t" if fit.uses_t else "z"
    tail = 100 * (1 - level) / 2
    error = "std. error" if fit.model.errors == "model" else f"{fit.model.errors} error"
    titles = ["estimate", error, statistic, f"P>|{statistic}|", f"{tail:g}%", f"{100 - tail:g}%"]
    forms = ["{:.6g}", "{:.6g}", "{:.2f}", "{:.3g}", "{:.6g}", "{:.6g}"]
    with pd.option_context("display.max_colwidth", None):
        table = coefficients(fit, level).to_string(
            header=titles, formatters=[form.format for form in forms], col_space=11, na_rep="nan"
        )
    likelihood = fit.model.likelihood
    title = likelihood.distribution.name.replace("_", " ").capitalize()
    target = f" of {fit.classes[1]!r} against {fit.classes[0]!r}" if fit.classes else ""
    lines = [
        f"{title} regression{target} on {fit.count:,} examples, {likelihood.link.name} link:"
        f" {fit.message} ({fit.steps} steps)",
        f"\n{table}\n",
        f"deviance {fit.deviance:.6g} on {fit.freedom:.6g} residual degrees of freedom, null"
        f" deviance {fit.null_deviance:.6g}",
        f"log-likelihood {fit.log_likelihood:.6g}, AIC {fit.aic:.6g}, BIC {fit.bic:.6g}, dispersion"
        f" {fit.dispersion:.6g}",
    ]
    if fit.dropped:
        rows = (
            "1 row with a gap was" if fit.dropped == 1 else f"{fit.dropped:,} rows with gaps were"
        )
        lines.append(f"{rows} left out.")
    return "\n".join(lines + (_notes(fit) if np.isfinite(fit.params).all() else []))


def _notes(fit: Fitted) -> list[str]:
    if np.isnan(fit.dispersion):
        return [
            "There are no standard errors: the fit passes through the data, and leaves no degrees"
            " of freedom to estimate the noise. Use fewer columns, or a larger l2."
        ]
    notes = []
    effective = fit.count - fit.freedom
    if effective < len(fit.names) - 0.005:
        notes.append(
            f"The penalty leaves {effective:.3g} effective parameters. The errors allow for its"
            " shrinkage, so the tests are conservative."
        )
    if fit.model.estimates_alpha and fit.dispersion == 0:
        notes.append("The counts are not overdispersed, so this is the Poisson fit.")
    if np.isnan(fit.log_likelihood):
        notes.append("A quasi-likelihood has no log-likelihood, AIC or BIC.")
    return notes
