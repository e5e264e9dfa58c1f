"""A name has one meaning in the package, so a reader need not look up where it came from."""

import ast
import re
from collections import defaultdict
from pathlib import Path

import mklfeat as mf


def type_names(source):
    """Yield a module's classes, and its aliases and type variables, which are in CapWords too."""
    for node in ast.parse(source).body:
        if isinstance(node, ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            if isinstance(target, ast.Name) and re.match(r"_?[A-Z][a-z]", target.id):
                yield target.id


def test_classes_and_aliases_are_found_and_constants_are_not():
    source = "class Box: pass\nPair: TypeAlias = tuple\n_Rows = list\n_MOST = 3\nsize = 2"
    assert list(type_names(source)) == ["Box", "Pair", "_Rows"]


def test_no_two_types_share_a_name():
    package, homes = Path(mf.__file__).parent, defaultdict(list)
    for path in package.rglob("*.py"):
        for name in type_names(path.read_text(encoding="utf-8")):
            homes[name].append(str(path.relative_to(package)))
    assert "Problem" in homes
    assert {name: paths for name, paths in homes.items() if len(paths) > 1} == {}
