"""The options of a continuum model, which several commands share."""

from collections.abc import Callable
from functools import partial
from typing import Any

import click

from jaxml.cli.common import bandwidth_value, options, progress

COURSE_METHODS = ("knn", "ridge", "mean")
SETTINGS = ("method", "neighbors", "bandwidth", "normalize", "predict", "given", "level", "tau_eff")


def _length(context: click.Context, option: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    value = bandwidth_value(context, option, text)
    if value is None or getattr(value, "unit", "Angstrom") != "Angstrom":
        raise click.BadParameter("the continuum is smoothed over a length, such as 5 or 0.5nm")
    return float(getattr(value, "value", value))


model_options: Callable[..., Any] = options(
    click.option(
        "--method",
        type=click.Choice(["auto", "factor", *COURSE_METHODS], False),
        help="auto is factor, the probabilistic model; the rest are the course's.  [default: auto]",
    ),
    click.option(
        "--neighbors", type=click.IntRange(1), help="For knn.  [default: cross-validated]"
    ),
    click.option(
        "--bandwidth", callback=_length, help="In rest-frame Å, or as 0.5nm.  [default: 5]"
    ),
    click.option(
        "--normalize/--no-normalize",
        default=None,
        help="Scale each spectrum by its red side (the default).",
    ),
    click.option(
        "--predict",
        type=(float, float),
        help="The window to predict, in rest-frame Å.  [default: what is covered of 1040 1199]",
    ),
    click.option("--given", type=(float, float), help="The red side.  [default: 1300 1599]"),
    click.option(
        "--level", type=click.FloatRange(0, 1, True, True), help="Of the band.  [default: 0.9]"
    ),
    click.option(
        "--tau-eff",
        type=(float, float),
        metavar="A GAMMA",
        help="Train with τ_eff = A (1 + z)^GAMMA, not Becker et al. (2013).",
    ),
)


def chosen_settings(arguments: dict[str, Any]) -> dict[str, Any]:
    """Take the model's options out of a command's arguments; keep those that were given."""
    return {name: value for name in SETTINGS if (value := arguments.pop(name)) is not None}


def for_fitting(settings: dict[str, Any]) -> dict[str, Any]:
    """As keyword arguments of `fit_continuum`."""
    arguments = {**settings, "progress": partial(progress, doing="fitting")}
    if "tau_eff" in settings:
        amplitude, power = settings["tau_eff"]
        arguments["tau_eff"] = lambda z: amplitude * (1 + z) ** power
    return arguments
