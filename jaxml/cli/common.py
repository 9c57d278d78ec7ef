"""Options and plumbing that the commands share."""

import math
import os
import re
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import cached_property, partial, reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from jaxml.io.reading import Reader
    from jaxml.quasar import Corrections

PATH = click.Path(path_type=Path, readable=False)
CACHE_BYTES = 2**28  # past this, the programs that were used longest ago go


def bandwidth_value(context: click.Context, option: click.Parameter, text: str) -> Any:
    """A positive number, an astropy quantity if a unit follows it, or None for "auto"."""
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
    """Several of click's options as one decorator."""
    return lambda command: reduce(lambda inner, option: option(inner), decorators[::-1], command)


reading_options = options(
    click.option("--catalog", type=PATH, help="A FITS or CSV table of redshifts."),
    click.option(
        "--layout",
        type=click.Choice(["rows", "columns"], False),
        help="For text tables that could be either.",
    ),
    click.option(
        "--uncertainty",
        type=click.Choice(["error", "ivar", "none"], False),
        help="What a table's unnamed third column holds; none drops any file's errors.",
    ),
    click.option("--skip-bad", is_flag=True, help="Skip unreadable files, and list them."),
)


mask_options = options(
    click.option("--sky-mask", type=PATH, help="Ranges to mask, in picca's format."),
    click.option("--bal", type=PATH, help="A catalogue of BAL troughs to mask."),
    click.option("--dla", type=PATH, help="A catalogue of damped absorbers to mask and correct."),
    click.option("--no-dust", is_flag=True, help="Do not allow for Galactic dust."),
    click.option("--no-veto", is_flag=True, help="Keep what the survey's quality flags rule out."),
)


@dataclass
class Inputs:
    """What the options for reading and masking ask for."""

    catalog: Path | None
    layout: str | None
    uncertainty: str | None
    skip_bad: bool
    sky_mask: Path | None = None
    bal: Path | None = None
    dla: Path | None = None
    no_dust: bool = False
    no_veto: bool = False

    def find(self, paths: Iterable[Path]) -> list[Path]:
        from jaxml.io.finding import find_files

        return find_files(paths, self._lists)

    @property
    def _lists(self) -> list[Path]:
        return list(filter(None, [self.catalog, self.sky_mask, self.bal, self.dla]))

    @property
    def described(self) -> dict[str, Any]:
        """For an output's record of its settings."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: getattr(value, "name", value) for name, value in values.items() if value}

    def everything(self, files: list[Path]) -> list[Path]:
        from jaxml.io.finding import redshifts_beside

        return [*files, *self._lists, *filter(None, map(redshifts_beside, files))]

    def reader(self, **options: Any) -> "Reader":
        from jaxml.io.catalog import Catalog
        from jaxml.io.reading import Reader

        options.setdefault("progress", partial(progress, doing="reading"))
        catalog = Catalog(self.catalog) if self.catalog else None
        return Reader(
            catalog, self.layout, self.uncertainty, self.skip_bad, not self.no_veto, **options
        )

    @cached_property
    def corrected(self) -> "Corrections":
        from jaxml.quasar import Corrections

        return Corrections(self.sky_mask, self.bal, self.dla, not self.no_dust)

    def tell(self, reader: "Reader") -> None:
        """Print what was skipped, and what the catalogues matched."""
        if not (reader.count or reader.skipped):
            return
        for complaint in reader.skipped:
            click.echo(f"skipped {complaint}", err=True)
        if self.catalog:
            click.echo(f"{self.catalog} matched {reader.matched} of {reader.count} spectra")
        for name in ("bal", "dla"):
            if path := getattr(self, name):
                click.echo(f"{path} has absorbers in {self.corrected.counts[name]} spectra")


def progress(items: Iterable[Any], doing: str) -> Iterable[Any]:
    """A bar on a terminal, once the work has taken a moment."""
    from tqdm import tqdm

    return tqdm(items, doing, disable=None, delay=0.5, leave=False)


def use_compilation_cache() -> None:
    """Keep compiled programs in the user's cache folder, unless they chose another."""
    import jax
    import platformdirs

    folder = platformdirs.user_cache_path("jaxml")
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if folder.is_dir() and "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        jax.config.update("jax_compilation_cache_dir", str(folder))
        if "JAX_COMPILATION_CACHE_MAX_SIZE" not in os.environ:
            jax.config.update("jax_compilation_cache_max_size", CACHE_BYTES)
        # An entry with no time of use, as from an interrupted run, would stop all eviction.
        for entry in folder.glob("*-cache"):
            if not entry.with_name(entry.name.removesuffix("cache") + "atime").exists():
                with suppress(OSError):
                    entry.unlink()
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
