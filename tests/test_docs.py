"""Every example in the manual and the docstrings runs, and the manual names what exists."""

import doctest
import importlib
import pkgutil
import re

import matplotlib.pyplot as plt
import numpy as np
import pytest
from pages import PAGES, ROOT, fenced, run

import fastkern as fk
from fastkern.storage.schema import FIELDS

MODULES = [found.name for found in pkgutil.walk_packages(fk.__path__, "fastkern.")]


RUNNABLE = [
    pytest.param(page, id=page.name, marks=[pytest.mark.slow] * (page.name == "spatial-field.md"))
    for page in PAGES
    if fenced(page, "python")
]


@pytest.mark.parametrize("page", RUNNABLE)
def test_examples_run_and_print_what_is_shown(page, tmp_path, capsys):
    run(page, tmp_path)
    printed = capsys.readouterr().out
    assert [shown for shown in fenced(page, "text") if shown not in printed] == [], printed


def test_docstring_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    results = [
        doctest.testmod(module, extraglobs=vars(fk) | {"np": np}) for module in map(importlib.import_module, MODULES)
    ]
    plt.close("all")
    assert sum(result.attempted for result in results) > 100
    assert sum(result.failed for result in results) == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([\w./-]+)(?:#[\w-]+)?\)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_has_every_public_name():
    text = "".join(page.read_text(encoding="utf-8") for page in ROOT.glob("docs/reference/*.md"))
    assert set(re.findall(r"::: fastkern\.([A-Za-z_]+)\n", text)) == {*fk.__all__, "plot", "sklearn"}


def test_every_field_of_a_model_file_is_explained():
    text = (ROOT / "docs" / "model-files.md").read_text(encoding="utf-8")
    assert [name for fields in FIELDS.values() for name in fields if f"`{name}`" not in text] == []
