"""Run every study of the two problem sets into one folder, as a page of worked solutions."""

from importlib import import_module
from pathlib import Path

import jinja2

from study import ROOT, output_folder, perform

# Each script, and the section of docs/derivations.md that derives its answers.
STUDIES = {
    "logistic_newton": "Losses of a linear predictor",
    "poisson_family": "Exponential families",
    "gda_vs_logistic": "Gaussian discriminant analysis",
    "invariance": "Linear invariance",
    "weighted_regression": "Weighted least squares",
    "quasar_spectra": "Weighted least squares",
    "overfitting": "Losses of a linear predictor",
    "monomials": "Losses of a linear predictor",
    "constant_predictor": "Losses of a linear predictor",
    "cost_sensitive": "Losses of a linear predictor",
    "sigmoid": "Coins and the logistic loss",
    "coin": "Coins and the logistic loss",
}


def run_all(folder: Path) -> None:
    solutions = []
    for name, derivation in STUDIES.items():
        module = import_module(name)
        print(f"\n{module.__doc__}")
        solutions.append((module.__doc__, perform(module.study, folder), derivation))
    notation, *sections = (ROOT / "docs/derivations.md").read_text("utf-8").split("\n## ")
    derivations = dict(section.replace("**", "").split("\n", 1) for section in sections)
    template = jinja2.Template(
        Path(__file__).with_name("solutions.html").read_text("utf-8"), autoescape=True
    )
    page = template.render(
        solutions=solutions,
        notation=notation.split("\n", 1)[1],
        derivations={title: derivations[title] for title in STUDIES.values()},
    )
    (folder / "index.html").write_text(page, encoding="utf-8")
    print(f"\nwrote {folder / 'index.html'}")


if __name__ == "__main__":
    run_all(output_folder())
