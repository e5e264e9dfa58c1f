"""``help()`` is enough to use each public name, and its examples are true."""

import doctest
import inspect
import re

import cvxpy as cp
import numpy as np
import pytest
from matplotlib import pyplot

import mklfeat as mf

MODULES = [mf, mf.losses, mf.penalties, mf.kernels, mf.estimators, mf.plot]


def own_members(kind):
    """Yield the public methods and properties that our classes define, by where they do."""
    for base in kind.__mro__:
        for name in vars(base) if base.__module__.startswith("mklfeat") else ():
            if not name.startswith(("_", "set_")) and callable(getattr(kind, name, None)):
                yield getattr(kind, name)


def public():
    named = [getattr(module, name) for module in MODULES for name in module.__all__]
    methods = [method for kind in named if inspect.isclass(kind) for method in own_members(kind)]
    return {each.__qualname__ + each.__module__: each for each in named + methods if callable(each)}


PUBLIC = list(public().values())


def name_of(each):
    return each.__qualname__


def is_built_by_users(kind):
    is_result = "Attributes" in kind.__doc__ and kind.__module__.startswith("mklfeat._")
    is_result = is_result and "Problem" not in kind.__name__
    return not (is_result or issubclass(kind, Exception) or inspect.isabstract(kind))


@pytest.mark.parametrize("each", PUBLIC, ids=name_of)
def test_every_parameter_and_result_is_described(each):
    text = inspect.getdoc(each)
    assert text
    if inspect.isclass(each) and not is_built_by_users(each):
        return
    signature = inspect.signature(each)
    described = text.partition("Parameters\n----------")[2]
    for name in set(signature.parameters) - {"self"}:
        assert re.search(rf"^\**(\w+, )*{name}\b", described, re.MULTILINE), name
    if not inspect.isclass(each) and signature.return_annotation is not None:
        assert "Returns\n-------" in text


@pytest.mark.parametrize("each", [e for e in PUBLIC if ">>>" in (e.__doc__ or "")], ids=name_of)
def test_the_examples_run(each, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"np": np, "cp": cp, "mf": mf}
    examples = doctest.DocTestParser().get_doctest(each.__doc__, namespace, name_of(each), None, 0)
    results = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(examples)
    pyplot.close("all")
    assert results.attempted
    assert not results.failed
