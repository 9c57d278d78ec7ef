"""The folder of tables, figures and pages that `jaxml continuum` writes."""
