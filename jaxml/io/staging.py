"""Output that appears whole or not at all, and never in place of an input."""

import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from jaxml.io.scratch import ScratchError, scratch_folder, undisturbed


def require_not_input(outputs: Iterable[Path], inputs: Sequence[Path]) -> None:
    """Raise if an output is one of the inputs, under any name."""
    for output in outputs:
        final = output.resolve()  # as `staged` does: the name may pass through a missing folder
        if final.exists() and any(path.exists() and final.samefile(path) for path in inputs):
            raise ValueError(f"{output}: the output would replace an input; choose another name")


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yield a path to write a file or folder at. It becomes `target` only if all goes well.

    Files already in a target folder stay, unless new ones have their names.
    """
    final = target.resolve()
    if final.exists() and not (final.is_file() or final.is_dir()):
        raise ValueError(f"{target}: the output must be an ordinary file or folder")
    home = next(folder for folder in (final, *final.parents) if folder.is_dir())
    try:
        with scratch_folder(home) as scratch:
            draft = scratch / f"draft{target.suffix}"
            yield draft
            _move_into_place(draft, final)
    except ScratchError:
        raise
    except OSError as error:
        raise ValueError(f"{target}: cannot write the output: {error.strerror or error}") from None


def _move_into_place(draft: Path, final: Path) -> None:
    merging = draft.is_dir() and final.is_dir()
    moves = [(new, final / new.name) for new in draft.iterdir()] if merging else [(draft, final)]
    for new, old in moves:
        if old.exists() and old.is_dir() != new.is_dir():
            kind = "folder" if old.is_dir() else "file"
            raise ValueError(f"{old}: a {kind} of this name is in the way")
        if old.is_file():
            with new.open("ab") as file:  # a network disk may report that it is full only now
                os.fsync(file)
            shutil.copymode(old, new)
    with undisturbed:
        final.parent.mkdir(parents=True, exist_ok=True)
        for new, old in moves:
            os.replace(new, old)
