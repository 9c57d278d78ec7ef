"""The options of a continuum model, which several commands share."""

from collections.abc import Callable
from typing import Any

import click

from jaxml.cli.common import bandwidth_value, options

_SETTINGS = (
    "method",
    "neighbors",
    "bandwidth",
    "normalize",
    "predict",
    "given",
    "level",
    "tau_eff",
)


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
        type=click.Choice(["auto", "factor", "knn", "ridge", "mean"], case_sensitive=False),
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
    click.option(
        "--given",
        type=(float, float),
        help="The red side.  [default: 1230 1599; from 1300 for the course's]",
    ),
    click.option(
        "--level",
        type=click.FloatRange(0, 1, min_open=True, max_open=True),
        help="Of the band.  [default: 0.9]",
    ),
    click.option(
        "--tau-eff",
        type=(float, float),
        metavar="A GAMMA",
        help="Train with an optical depth of A (1 + z)^GAMMA, not Becker et al.'s.",
    ),
)


def take_settings(arguments: dict[str, Any]) -> dict[str, Any]:
    """Take the model's options that were given out of a command's arguments."""
    from jaxml.quasar.forest import PowerLaw

    settings = {name: value for name in _SETTINGS if (value := arguments.pop(name)) is not None}
    if "tau_eff" in settings:
        settings["tau_eff"] = PowerLaw(*settings["tau_eff"])
    return settings
