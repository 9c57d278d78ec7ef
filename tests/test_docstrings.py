"""The examples in the reference."""

import doctest
import importlib
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

import jaxml

ROOT = Path(jaxml.__file__).parent
MODULES = [
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts)
    for path in sorted(ROOT.rglob("*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]


@pytest.mark.parametrize("name", MODULES)
def test_examples_print_what_they_show(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"np": np, "jnp": jnp, "jaxml": jaxml, "Path": Path}
    results = doctest.testmod(importlib.import_module(name), extraglobs=names)
    assert results.attempted
    assert not results.failed
