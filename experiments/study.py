"""What the studies share: where the data are, and how results are shown."""

import argparse
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure

ROOT = Path(__file__).resolve().parent.parent
SIMULATED = "The course files were not found (see `jaxml fetch`), so these data are simulated."


@dataclass
class Result:
    numbers: dict[str, Any]
    figures: dict[str, Figure]
    remarks: list[str] = field(default_factory=list)
    answers: dict[str, str] = field(default_factory=dict)  # by the number of the problem's part

    def lines(self) -> list[str]:
        if self.answers:
            return [*self.remarks, *(f"{part}  {text}" for part, text in self.answers.items())]
        return [*self.remarks, *(f"{name}: {shown(v, 4)}" for name, v in self.numbers.items())]


def shown(value: Any, digits: int = 3) -> str:
    """A number, or several in brackets, to so many significant digits."""
    if np.ndim(value):
        return f"({', '.join(shown(entry, digits) for entry in np.asarray(value))})"
    return value if isinstance(value, str) else f"{float(value):.{digits}g}".replace("-", "−")


def legend(axes: Any, columns: int = 3) -> None:
    """Above the axes, clear of the data."""
    place = {"loc": "lower center", "bbox_to_anchor": (0.5, 1)}
    axes.legend(fontsize="small", ncols=columns, frameon=False, **place)


def course_files(*names: str) -> list[Path] | None:
    """From $JAXML_DATA/cs229 if that variable is set, and otherwise from data/."""
    folder = (
        Path(os.environ["JAXML_DATA"]) / "cs229" if "JAXML_DATA" in os.environ else ROOT / "data"
    )
    paths = [folder / name for name in names]
    return paths if all(path.exists() for path in paths) else None


def two_classes() -> tuple[np.ndarray, np.ndarray, list[str]]:
    """The course's 99 points with labels ±1, or a stand-in; and a remark if so."""
    if files := course_files("logistic_x.txt", "logistic_y.txt"):
        return np.loadtxt(files[0]), np.loadtxt(files[1]), []
    rng = np.random.default_rng(0)
    y = rng.choice([-1.0, 1.0], 99)
    return [4, 0] + y[:, None] + 1.5 * rng.normal(size=(99, 2)), y, [SIMULATED]


def with_ones(X: np.ndarray) -> np.ndarray:
    return np.c_[np.ones(len(X)), X]


def draw_classes(
    axes: Any, X: np.ndarray, y: np.ndarray, boundaries: dict[str, np.ndarray]
) -> None:
    for label, marker in ((1, "x"), (-1, "o")):
        axes.plot(*X[y == label].T, marker, markersize=4, fillstyle="none", label=f"y = {label}")
    ends = np.array([X[:, 0].min(), X[:, 0].max()])
    for (name, theta), style in zip(boundaries.items(), ("k-", "k--"), strict=False):
        axes.plot(ends, -(theta[0] + theta[1] * ends) / theta[2], style, linewidth=1, label=name)
    axes.set(xlabel="$x_1$", ylabel="$x_2$")
    legend(axes, 2)


def perform(study: Callable[[], Result], folder: Path) -> Result:
    with jax.enable_x64(True):  # for the studies that call jax.grad themselves
        result = study()
    folder.mkdir(parents=True, exist_ok=True)
    for name, figure in result.figures.items():
        for suffix in ("png", "pdf"):
            figure.savefig(folder / f"{name}.{suffix}")
    print(*result.lines(), sep="\n")
    return result


def output_folder() -> Path:
    parser = argparse.ArgumentParser()
    parser.add_argument("-o", "--output", type=Path, default=Path("results/experiments"))
    return parser.parse_args().output


def main(study: Callable[[], Result]) -> None:
    perform(study, output_folder())
