site_name: jaxml
site_dir: results/site
theme: readthedocs
nav:
  - index.md
  - tutorial.md
  - smoothing.md
  - models.md
  - recipes.md
  - quasars.md
  - deltas.md
  - files.md
  - gpus.md
  - reference.md
  - derivations.md
  - benchmarks.md
  - migrating.md
  - course.md
  - data.md
  - contributing.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_if_no_docstring: true
            show_overloads: false
