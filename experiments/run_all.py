"""Run every study of the two problem sets into one folder, with an index page."""

from html import escape
from importlib import import_module
from pathlib import Path

from study import output_folder, perform

HEAD = """<!doctype html><html lang="en"><meta charset="utf-8"><title>Studies</title><style>
body{font-family:sans-serif;max-width:48em;margin:auto}img{width:100%}pre{white-space:pre-wrap}
</style><h1>Studies</h1>"""
STUDIES = (
    "logistic_newton",
    "poisson_family",
    "gda_vs_logistic",
    "invariance",
    "weighted_regression",
    "quasar_spectra",
    "overfitting",
    "monomials",
    "constant_predictor",
    "cost_sensitive",
    "sigmoid",
    "coin",
)


def run_all(folder: Path) -> None:
    sections = []
    for module in map(import_module, STUDIES):
        print(f"\n{module.__doc__}")
        result = perform(module.study, folder)
        sections.append(
            f"<h2>{escape(str(module.__doc__))}</h2><pre>{escape(chr(10).join(result.lines()))}</pre>"
        )
        sections += [
            f'<a href="{name}.pdf"><img src="{name}.png" alt="{name}"></a>'
            for name in result.figures
        ]
    (folder / "index.html").write_text("\n".join([HEAD, *sections]), encoding="utf-8")
    print(f"\nwrote {folder / 'index.html'}")


if __name__ == "__main__":
    run_all(output_folder())
