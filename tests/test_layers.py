"""Imports point down only, lazy ones included, and every public name is documented."""

import ast
import inspect
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import fastkern as fk
from fastkern import plot, sklearn

PACKAGE = Path(fk.__file__).parent
FILES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


def nodes(module):
    return ast.walk(ast.parse(FILES[module].read_text(encoding="utf-8")))


def imports(module):
    found = set()
    for node in nodes(module):
        if isinstance(node, ast.ImportFrom):
            found |= {
                f"{node.module}.{name.name}" if f"{node.module}.{name.name}" in FILES else node.module
                for name in node.names
            }
    return found & set(FILES)


def test_there_is_no_import_cycle():
    assert len(list(TopologicalSorter({module: imports(module) for module in FILES}).static_order())) == len(FILES)


@pytest.mark.parametrize("layer", ["pca", "regression", "sklearn", "plot", "storage"])
def test_models_and_adapters_do_not_import_the_engine(layer):
    used = {other for module in FILES if module.startswith(f"fastkern.{layer}") for other in imports(module)}
    assert used
    assert not [other for other in used if other.startswith("fastkern.engine")]


@pytest.mark.parametrize("layer", ["sklearn", "plot", "storage"])
def test_adapters_read_no_private_field_of_a_model(layer):
    models = (fk.BiProjector, fk.KernelRegression, fk.KernelClassification, fk.AverageEffects, fk.BandwidthSelection)
    private = {name for model in models for name in (*vars(model), *model.__dataclass_fields__) if name[0] == "_"}
    for module in (name for name in FILES if name.startswith(f"fastkern.{layer}")):
        read = [node for node in nodes(module) if isinstance(node, ast.Attribute) and "__" not in node.attr]
        assert not {node.attr for node in read if ast.unparse(node.value) not in ("self", "self.fit(X)")} & private


@pytest.mark.parametrize("module", [fk, plot, sklearn])
def test_every_public_name_has_a_docstring_with_an_example(module):
    assert [name for name in module.__all__ if ">>>" not in inspect.getdoc(getattr(module, name))] == []
