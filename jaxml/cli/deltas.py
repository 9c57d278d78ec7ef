"""`jaxml deltas`."""

import re
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import jaxml
from jaxml.cli.common import (
    PATH,
    Inputs,
    mask_options,
    progress,
    reading_options,
    use_compilation_cache,
)

if TYPE_CHECKING:
    import numpy as np

    from jaxml.cli.delta_folder import DeltaFolder
    from jaxml.quasar import ContinuumModel, Deltas


def _part(context: click.Context, option: click.Parameter, text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise click.BadParameter(f"{text!r} is not K/N with K from 1 to N, such as 3/20")
    return int(match[1]), int(match[2])


@click.command()
@click.argument("targets", metavar="TARGET...", nargs=-1, required=True, type=PATH)
@click.option("-o", "--output", required=True, type=PATH, help="The folder to write, or to resume.")
@click.option("--model", "saved", type=PATH, help="From jaxml train.  [default: the bundled one]")
@click.option(
    "--predict", type=(float, float), help="The forest, in rest-frame Å.  [default: the model's]"
)
@click.option("--red-only", is_flag=True, help="Do not let the forest inform its own continuum.")
@click.option("--keep-flagged", is_flag=True, help="Keep the spectra that the model flags.")
@click.option("--rebin", type=click.IntRange(1, 1000), default=1, help="Average this many pixels.")
@click.option(
    "--part", default="1/1", callback=_part, metavar="K/N", help="Do the Kth of N shares."
)
@mask_options
@reading_options
def deltas(
    targets: tuple[Path, ...],
    output: Path,
    saved: Path | None,
    predict: tuple[float, float] | None,
    red_only: bool,
    keep_flagged: bool,
    rebin: int,
    part: tuple[int, int],
    **reading: Any,
) -> None:
    """Write each forest's fluctuations for picca."""
    use_compilation_cache()
    from jaxml.cli.delta_folder import DeltaFolder, Outcome, fingerprint, grouped
    from jaxml.io.identifiers import file_labels
    from jaxml.io.reading import in_batches
    from jaxml.quasar.model import BUNDLED

    model = jaxml.quasar.load_model(saved).adjusted(**({"predict": predict} if predict else {}))
    inputs = Inputs(**reading)
    options: dict[str, Any] = {
        "use_forest": not red_only,
        "rebin": rebin,
        "keep_flagged": keep_flagged,
    }
    files = inputs.find(targets)
    settings = {
        "jaxml": jaxml.__version__,
        "model": saved.name if saved else "bundled",
        "window": "{:g}-{:g}".format(*model.preparation.predict),
        **options,
        **inputs.described,
    }
    sources = fingerprint([*inputs.everything(files), saved or BUNDLED])
    folder = DeltaFolder(output, settings | {"input files": sources, "model origin": model.origin})
    header = {name.upper(): value for name, value in settings.items()}
    groups, labels = list(grouped(files)), dict(zip(files, file_labels(files), strict=True))
    mine = range(part[0] - 1, len(groups), part[1])
    due = [group for group in mine if not folder.is_done(group)]

    reader = inputs.reader(progress=iter, wanted=partial(_may_have_a_forest, model))
    for group in progress(due, "deltas"):
        outcome, skipped = Outcome(), len(reader.skipped)
        parts = reader.parts({path: labels[path] for path in groups[group]})
        for batch, spectra in enumerate(map(inputs.corrected, in_batches(parts))):
            found = jaxml.quasar.deltas(spectra, model, **options)
            outcome.add(
                spectra, _write(folder, folder.deltas(group, batch), spectra, found, header)
            )
        outcome.rejected += [("", complaint) for complaint in reader.skipped[skipped:]]
        folder.finish(group, outcome)
    _write_attributes(folder, model, header)
    inputs.tell(reader)
    if len(due) < len(mine):
        click.echo(f"{len(mine) - len(due)} of {len(mine)} groups of files were already done")
    if left := sum(not folder.is_done(group) for group in range(len(groups))):
        click.echo(
            f"this part is done; {left} of {len(groups)} groups of files are left for others"
        )
        return
    total = folder.gather(len(groups))
    if inputs.catalog and not total.matched:
        raise ValueError(
            f"{inputs.catalog} has a redshift for none of the spectra, so the deltas in {output}"
            " rest on the pipeline's; remove that folder"
        )
    if not total.forests:
        raise ValueError(f"every spectrum was rejected; {folder.rejected} says why")
    click.echo(f"{output / 'Delta'} has {total.forests} forests; {folder.rejected} lists the rest")


def _may_have_a_forest(model: "ContinuumModel", targets: "jaxml.Spectra") -> "np.ndarray":
    from jaxml.quasar.fluctuations import BLUEST

    reddest = model.preparation.predict[1] * (1 + targets.redshift)
    return (targets.filled("veto") == "") & (reddest > BLUEST)


def _write(
    folder: "DeltaFolder",
    path: Path,
    spectra: "jaxml.Spectra",
    found: "Deltas",
    header: dict[str, Any],
) -> "np.ndarray":
    """It returns why each spectrum was rejected."""
    import numpy as np

    from jaxml.io import picca
    from jaxml.io.staging import staged

    reasons, nowhere = found.rejected, np.isnan(spectra.filled("ra") + spectra.filled("dec"))
    reasons[nowhere & (reasons == "")] = "it has no position; give RA and DEC in a catalogue"
    if (kept := reasons == "").any():
        images = {"DELTA": found.delta, "WEIGHT": found.weights, "CONT": found.expected}
        wavelength = found.wavelength if found.wavelength.ndim == 1 else found.wavelength[kept]
        folder.claim()
        with staged(path) as draft:
            images = {name: image[kept] for name, image in images.items()}
            picca.write_deltas(draft, spectra[kept], wavelength, images, found.chi2[kept], header)
    return reasons


def _write_attributes(folder: "DeltaFolder", model: Any, header: dict[str, Any]) -> None:
    import numpy as np

    from jaxml.cli.delta_folder import compress
    from jaxml.io import picca
    from jaxml.io.staging import staged

    if not folder.attributes.exists():
        folder.claim()
        with staged(folder.attributes) as draft:
            plain, mean = draft.with_name("attributes.fits"), np.exp(model.fitted.params.mean)
            picca.write_attributes(plain, model.fitted.wavelength, mean, header)
            compress(plain, draft)
