"""No module imports itself by way of others.

``lint-imports`` checks siblings, so it misses a circle that passes through a folder's ``__init__``.
"""

import ast
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

import mklfeat

ROOT = Path(mklfeat.__file__).parent
SOURCES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): (
        path.read_text(encoding="utf-8")
    )
    for path in ROOT.rglob("*.py")
}


def imported_by(source):
    """Yield every module that it names, also within a function or for type checking."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            inner = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in SOURCES else node.module for name in inner)


def in_order(sources):
    graph = {name: set(imported_by(source)) for name, source in sources.items()}
    return list(TopologicalSorter(graph).static_order())


def test_the_modules_can_be_read_in_an_order_in_which_each_needs_only_earlier_ones():
    order = in_order(SOURCES)
    assert order.index("mklfeat._duality.dual") < order.index("mklfeat")


def test_a_circle_through_a_folders_init_is_found():
    back = "if TYPE_CHECKING:\n    from mklfeat.losses import Loss"
    with pytest.raises(CycleError):
        in_order({"mklfeat.losses": SOURCES["mklfeat.losses"], "mklfeat.losses._base": back})
