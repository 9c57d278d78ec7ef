"""The options that the commands share, and how they print."""

import math
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import fields
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import jaxml

if TYPE_CHECKING:
    from jaxml.io import Inputs, Receipt
    from jaxml.quasar import Corrections

PATH = click.Path(path_type=Path, readable=False)


def bandwidth_value(context: click.Context, option: click.Parameter, text: str) -> Any:
    """Parse a positive number, an astropy quantity if a unit follows it, or None for "auto"."""
    if text.lower() == "auto":
        return None
    match = re.fullmatch(r"\s*\+?([\d.]+(?:e[-+]?\d+)?)\s*(.*?)\s*", text, re.IGNORECASE)
    with suppress(ValueError):
        if match and 0 < float(match[1]) < math.inf:
            return float(match[1]) * _unit(match[2].lower()) if match[2] else float(match[1])
    raise click.BadParameter(
        f"{text!r} is neither 'auto' nor a positive number such as 5, 0.5nm, 300km/s or 5px"
    )


def _unit(text: str) -> Any:
    from astropy import units

    from jaxml.io.headings import angstroms_per

    if text in ("px", "pix", "pixel", "pixels"):
        return units.pix
    if text in ("km/s", "kms", "m/s"):
        return units.Unit(text.replace("kms", "km/s"))
    return angstroms_per(text) * units.AA


def options(*decorators: Callable[..., Any]) -> Callable[..., Any]:
    """Join several of click's options into one decorator."""
    return lambda command: reduce(lambda inner, option: option(inner), decorators[::-1], command)


reading_options = options(
    click.option("--catalog", type=PATH, help="A FITS or CSV table of redshifts."),
    click.option("--redshift", type=float, help="Or that of a single spectrum."),
    click.option(
        "--layout",
        type=click.Choice(["rows", "columns"], case_sensitive=False),
        help="For tables and images that could be either.",
    ),
    click.option(
        "--uncertainty",
        type=click.Choice(["error", "ivar", "variance", "none"], case_sensitive=False),
        help="What an unknown column or extension holds; none drops any file's errors.",
    ),
    click.option("--error-file", type=PATH, help="A FITS image with one spectrum's errors."),
    click.option("--skip-bad", is_flag=True, help="Skip unreadable files, and list them."),
)

mask_options = options(
    click.option("--sky-mask", type=PATH, help="Ranges to mask, in picca's format."),
    click.option("--bal", type=PATH, help="A catalogue of BAL troughs to mask."),
    click.option("--dla", type=PATH, help="A catalogue of damped absorbers to mask and correct."),
    click.option("--no-dust", is_flag=True, help="Do not allow for Galactic dust."),
    click.option("--no-veto", is_flag=True, help="Keep what the survey's quality flags rule out."),
)


def take_inputs(arguments: dict[str, Any]) -> "Inputs":
    """Take the options for reading out of a command's arguments."""
    names = [field.name for field in fields(jaxml.io.Inputs) if field.name in arguments]
    return jaxml.io.Inputs(**{name: arguments.pop(name) for name in names})


def take_corrections(arguments: dict[str, Any]) -> "Corrections":
    """Take the options for masking out of a command's arguments."""
    sky, bal, dla = map(arguments.pop, ("sky_mask", "bal", "dla"))
    return jaxml.quasar.Corrections(sky, bal, dla, dust=not arguments.pop("no_dust"))


def progress(items: Iterable[Any]) -> Iterable[Any]:
    """Show a bar on a terminal, once the work has taken a moment."""
    from tqdm import tqdm

    return tqdm(items, disable=None, delay=0.5, leave=False)


def show(receipt: "Receipt") -> None:
    """Print what was skipped, and what was done."""
    for message in receipt.skipped:
        click.echo(f"skipped {message}", err=True)
    click.echo("\n".join(receipt.lines))
