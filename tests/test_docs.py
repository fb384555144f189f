"""Every example in the manual and the docstrings runs, and the manual names what exists."""

import doctest
import importlib
import pkgutil
import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

import fastkern as fk
from fastkern import plot

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def fenced(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if fenced(page, "python")], ids=lambda page: page.name)
def test_examples_run_and_print_what_is_shown(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(fenced(page, "python")), str(page), "exec"), {})
    plt.close("all")
    printed = capsys.readouterr().out
    assert all(shown in printed for shown in fenced(page, "text")), printed


def test_docstring_examples():
    modules = [importlib.import_module(found.name) for found in pkgutil.walk_packages(fk.__path__, "fastkern.")]
    results = [doctest.testmod(module, extraglobs=vars(fk) | {"np": np}) for module in modules]
    assert sum(result.attempted for result in results) > 5
    assert sum(result.failed for result in results) == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([\w./-]+)(?:#[\w-]+)?\)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_api_page_has_every_public_name():
    text = (ROOT / "docs" / "api.md").read_text()
    assert [name for name in (*fk.__all__, *plot.__all__) if f"`{name}" not in text] == []
