"""`write_deltas`: stream a data release into a folder that picca reads."""

import copy
import threading
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import jaxml
from jaxml._core.threads import in_threads
from jaxml.io import blinding, picca, sampling
from jaxml.io.copies import Copies, find_copies
from jaxml.io.errors import PathLike
from jaxml.io.identifiers import file_labels
from jaxml.io.inputs import Inputs, Paths, Progress, Receipt
from jaxml.io.reading import Reader, in_batches
from jaxml.io.spectra import Spectra
from jaxml.io.staging import staged
from jaxml.quasar.binning import Window
from jaxml.quasar.continuum.model import BUNDLED, load_model
from jaxml.quasar.continuum.prediction import listed
from jaxml.quasar.corrections import Corrections
from jaxml.quasar.extraction import attributes
from jaxml.quasar.extraction.calibration import Calibration, calibrate
from jaxml.quasar.extraction.deltas import on_the_grid
from jaxml.quasar.extraction.folder import (
    CALIBRATION,
    DeltaFolder,
    GroupRecord,
    fingerprint,
    grouped,
)
from jaxml.quasar.extraction.forests import Forests, Recipe, cut_forests, rebinned_grid

# The calibration's sample takes whole files until it has this many quasars, from this many files.
_SAMPLE_QUASARS = 4000
_SAMPLE_FILES = 16
_SAMPLE_BATCHES = 24  # at most, which bounds its memory however large the files are


def write_deltas(
    paths: Paths,
    output: PathLike,
    model: PathLike | None = None,
    *,
    predict: Window | None = None,
    use_forest: bool = True,
    flexible: bool = False,
    rebin: int = 1,
    keep_flagged: bool = False,
    part: tuple[int, int] = (1, 1),
    corrections: Corrections | None = None,
    inputs: Inputs | None = None,
    progress: Progress = iter,
) -> Receipt:
    """Write each forest's fluctuations for picca, as `jaxml deltas` does.

    Call it again to finish an interrupted run. The options from `predict` to `keep_flagged` are
    those of `deltas`.

    Args:
        paths: Files, folders or patterns of spectra.
        output: The folder to write, or to resume.
        model: A saved model's file; by default the bundled one.
        part: (K, N), to do only the Kth of N shares of the files.
        corrections: The masks to apply.
        inputs: How to read the files.
        progress: Wraps the loop over the groups of files, as `tqdm` does.

    Returns:
        The number of forests in the folder once all parts are done, and lines that describe it.

    Examples:
        >>> one, _ = jaxml.quasar.simulate(1, redshift=2.8)
        >>> rows = np.c_[one.wavelength, one.flux[0], one.weights[0], np.zeros((4600, 2))]
        >>> np.savetxt("quasar.txt", rows, header="wavelength flux ivar ra dec")
        >>> write_deltas("quasar.txt", "forest", inputs=jaxml.io.Inputs(redshift=2.8)).spectra
        1
    """
    share, shares = part
    if not 1 <= share <= shares:
        raise ValueError(f"part must be (K, N) with K from 1 to N; got {part!r}")
    inputs = inputs or Inputs()
    corrections = corrections or Corrections()
    recipe = Recipe.of(load_model(model), predict, use_forest, flexible, rebin, keep_flagged)
    files = inputs.find(paths, corrections.files.values())
    reader = inputs.reader(wanted=recipe.may_have_a_forest)
    settings = {
        "jaxml": jaxml.__version__,
        "model": Path(model).name if model else "bundled",
        "window": "{:g}-{:g}".format(*recipe.window),
        "use_forest": use_forest,
        "flexible": flexible,
        "rebin": rebin,
        "keep_flagged": keep_flagged,
        **inputs.settings,
        **corrections.settings,
    }
    sources = [*inputs.all_files(files), *corrections.files.values(), Path(model or BUNDLED)]
    identity = {"input files": fingerprint(sources), "model origin": recipe.model.origin}
    folder = DeltaFolder(Path(output), settings | identity)

    groups = list(grouped(files))
    mine = range(share - 1, len(groups), shares)
    due = [group for group in mine if not folder.is_done(group)]
    if due or not folder.is_done(CALIBRATION):
        ordered = [path for group in groups for path in group]
        run = _Extraction(
            recipe=recipe,
            folder=folder,
            reader=reader,
            corrections=corrections,
            labels=dict(zip(files, file_labels(files), strict=True)),
            copies=find_copies(ordered, reader),
            label=blinding.label_of_run(ordered, reader.catalog),
            header={name.upper(): value for name, value in settings.items()},
        )
        calibration = run.calibrate(ordered)
        run.write_groups({group: groups[group] for group in due}, calibration, progress)
        if not folder.is_done(CALIBRATION):
            run.write_calibration(calibration)

    lines = [*reader.remarks(), *corrections.remarks()] if due else []
    if len(due) < len(mine):
        lines.append(f"{len(mine) - len(due)} of {len(mine)} groups of files were already done")
    if left := sum(not folder.is_done(group, verify=False) for group in range(len(groups))):
        lines.append(
            f"this part is done; {left} of {len(groups)} groups of files are left for others"
        )
        return Receipt(0, lines, reader.skipped)
    total = folder.gather(len(groups))
    if inputs.catalog and not total.matched:
        raise ValueError(
            f"{inputs.catalog} has a redshift for none of the spectra, so the deltas in {output}"
            " rest on the pipeline's; remove that folder"
        )
    if not total.forests:
        raise ValueError(f"every spectrum was rejected; {folder.rejected} says why")
    lines.append(
        f"{folder.home / 'Delta'} has {total.forests} forests; {folder.rejected} lists the rest"
    )
    return Receipt(total.forests, lines, reader.skipped)


@dataclass(frozen=True)
class _Extraction:
    """What the work on every group of files shares."""

    recipe: Recipe
    folder: DeltaFolder
    reader: Reader
    corrections: Corrections
    labels: dict[Path, str]
    copies: Copies
    label: str  # picca's, for the blinding
    header: dict[str, Any]

    def _parts(self, reader: Reader, path: Path) -> Iterator[Spectra]:
        """Read a file, and veto the observations that an earlier file has too."""
        for spectra in reader.parts({path: self.labels[path]}):
            yield self.copies.vetoed(path, spectra)

    def calibrate(self, files: Sequence[Path]) -> Calibration:
        """Measure the calibration on a sample that depends on nothing but the files."""
        reader = self.reader.afresh()
        corrections = copy.copy(self.corrections)
        corrections.counts = corrections.counts.copy()  # the sample is read again with the rest

        def quasars() -> Iterator[Spectra]:
            count = 0
            for number, path in enumerate(sampling.in_spread_order(files)):
                if count >= _SAMPLE_QUASARS and number >= _SAMPLE_FILES:
                    return
                for spectra in self._parts(reader, path):
                    wanted = self.recipe.may_have_a_forest(spectra)
                    count += int(wanted.sum())
                    if wanted.any():
                        yield spectra if wanted.all() else spectra[wanted]

        def forests_of(spectra: Spectra) -> Forests:
            return cut_forests(self.recipe, corrections(spectra)).forests

        sample = sampling.evenly(in_batches(quasars()), _SAMPLE_BATCHES, forests_of)
        return calibrate(self.recipe, sample)

    def write_groups(
        self, groups: dict[int, list[Path]], calibration: Calibration, progress: Progress
    ) -> None:
        """Do several groups at once, so that one is read and written while another is fitted."""
        ticks = iter(progress(groups))
        next(ticks, None)
        lock = threading.Lock()

        def work(group: int) -> Reader:
            reader = self.reader.afresh()
            self._write_group(group, groups[group], reader, calibration)
            with lock:
                next(ticks, None)
            return reader

        with warnings.catch_warnings():  # threads that each change the filters may not restore them
            for reader in in_threads(work, list(groups)):
                self.reader.count += reader.count
                self.reader.matched += reader.matched
                self.reader.skipped += reader.skipped

    def _write_group(
        self, group: int, files: Sequence[Path], reader: Reader, calibration: Calibration
    ) -> None:
        """Write the deltas of one group of files, and then its record."""
        blinding.require_covered(files, self.label)
        record = GroupRecord()
        written = []
        parts = (spectra for path in files for spectra in self._parts(reader, path))
        for batch, spectra in enumerate(map(self.corrections, in_batches(parts))):
            path = self.folder.deltas(group, batch)
            reasons = self._write_batch(path, spectra, calibration)
            if (reasons == "").any():
                written.append(path)
            record.forests += int(np.sum(reasons == ""))
            record.matched += int(spectra.filled("in_catalog").sum())
            record.rejected += listed(spectra.ids, reasons)
        record.rejected += [("", message) for message in reader.skipped]
        self.folder.finish(group, record, written)

    def _write_batch(self, path: Path, spectra: Spectra, calibration: Calibration) -> np.ndarray:
        """Write a file, unless every spectrum is rejected. Return why each one was."""
        grid = rebinned_grid(spectra.vacuum_wavelength, self.recipe.rebin)
        found = on_the_grid([cut_forests(self.recipe, spectra)], calibration, grid)
        reasons = found.rejected
        is_nowhere = np.isnan(spectra.filled("ra") + spectra.filled("dec"))
        reasons[is_nowhere & (reasons == "")] = "it has no position; give RA and DEC in a catalogue"
        kept = reasons == ""
        if kept.any():
            images = picca.Images(
                wavelength=found.wavelength
                if found.wavelength.ndim == 1
                else found.wavelength[kept],
                delta=found.delta[kept],
                weights=found.weights[kept],
                expected=found.expected[kept],
            )
            about = spectra.without_pixels()[kept]
            self.folder.claim()
            with staged(path) as draft:
                picca.write_deltas(draft, about, images, found.chi2[kept], self.label, self.header)
        return reasons

    def write_calibration(self, calibration: Calibration) -> None:
        """Write the attributes and their page."""
        self.folder.claim()
        attributes.write_attributes(self.folder.attributes, self.recipe, calibration, self.header)
        attributes.write_page(self.folder.page, self.recipe, calibration)
        self.folder.finish(CALIBRATION, GroupRecord(), [self.folder.attributes, self.folder.page])
