"""Keep the commands' compiled programs in the user's cache folder."""

import os
import re
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

CACHE_BYTES = 2**28  # past this, the programs that were used longest ago go
_TROUBLE = r"Error (reading|writing) persistent compilation cache entry for '(.*?)'"


def use_compilation_cache() -> None:
    """Turn on JAX's cache, unless the user chose a folder for it. `run` restores the warnings."""
    import jax
    import platformdirs

    folder = platformdirs.user_cache_path("jaxml")
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if folder.is_dir() and "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        if "JAX_COMPILATION_CACHE_MAX_SIZE" not in os.environ:
            jax.config.update("jax_compilation_cache_max_size", CACHE_BYTES)
        # An entry with no time of use, as from an interrupted run, would stop all eviction.
        for entry in folder.glob("*-cache"):
            if not _time_of_use(entry).exists():
                _remove(entry)

    show_others = warnings.showwarning

    def show(message: Any, *more: Any) -> None:
        """Remove an entry that JAX cannot read. It would keep it, and now writes a new one."""
        trouble = re.match(_TROUBLE, str(message))
        if not trouble:
            show_others(message, *more)
        elif trouble[1] == "reading":
            for entry in folder.glob(f"{trouble[2]}-*-cache"):
                _remove(entry)

    warnings.filterwarnings("always", _TROUBLE)
    warnings.showwarning = show  # type: ignore[assignment]


def _time_of_use(entry: Path) -> Path:
    return entry.with_name(entry.name.removesuffix("cache") + "atime")


def _remove(entry: Path) -> None:
    with suppress(OSError):
        entry.unlink()
        _time_of_use(entry).unlink()
