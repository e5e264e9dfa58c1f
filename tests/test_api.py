"""The public names and signatures are a promise: public_api.txt may only gain from a change."""

import argparse
import dataclasses
import inspect
import re
import subprocess
import sys
from pathlib import Path

import mklfeat as mf
from mklfeat._cli import arguments

MODULES = [mf, mf.losses, mf.penalties, mf.kernels, mf.estimators, mf.plot]
#: Users receive these, and do not build them.
RESULTS = [mf.Check, mf.Formulation, mf.FunctionalSolution, mf.Path, mf.Report, mf.Solution]


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return str(inspect.Signature(bare))


def members(name, kind):
    """Yield the public attributes and methods that our own classes give this one."""
    ours = [base for base in kind.__mro__ if base.__module__.startswith("mklfeat")]
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    names = {field.name for field in fields} | {key for base in ours for key in vars(base)}
    inherited = {key for base in ours[1:] if base in PUBLIC for key in dir(base)}
    for key in sorted(key for key in names - inherited if not key.startswith(("_", "set_"))):
        value = getattr(kind, key, None)
        yield f"{name}.{key}{signature(value) if callable(value) else ''}"


PUBLIC = [getattr(module, name) for module in MODULES for name in module.__all__]


def surface():
    for module in MODULES:
        for key in module.__all__:
            name, value = f"{module.__name__}.{key}", getattr(module, key)
            if inspect.isfunction(value):
                yield name + signature(value)
            elif inspect.isclass(value):
                plain = (
                    value in RESULTS or issubclass(value, Exception) or inspect.isabstract(value)
                )
                yield name + ("" if plain else signature(value))
                yield from members(name, value)
    yield from members("check_loss(...)", type(mf.check_loss(mf.losses.SquaredError())))
    [commands] = [
        a for a in arguments.parser()._actions if isinstance(a, argparse._SubParsersAction)
    ]
    for command, parser in commands.choices.items():
        for action in parser._actions:
            yield f"mklfeat {command} {' '.join(action.option_strings) or action.metavar}"


def test_the_public_surface_is_the_released_one():
    released = Path(__file__).with_name("public_api.txt").read_text(encoding="utf-8")
    assert list(surface()) == released.splitlines()


def test_the_reference_names_everything_public():
    pages = (Path(__file__).parent.parent / "docs").glob("*.md")
    words = set(re.findall(r"[\w-]+", " ".join(page.read_text(encoding="utf-8") for page in pages)))
    names = {re.split(r"[. ]", line.split("(", 1)[0])[-1] for line in surface()}
    assert names - words == {"--help"}


def test_every_other_module_is_private():
    package = Path(mf.__file__).parent
    files = [path.relative_to(package) for path in package.rglob("*.py")]
    visible = [path for path in files if not any(re.match(r"_[^_]", part) for part in path.parts)]
    assert {path.with_suffix("").parts[0] for path in visible} == {
        "__init__",
        "__main__",
        *(module.__name__.split(".")[1] for module in MODULES[1:]),
    }
    assert all(path.name == "__init__.py" for path in visible if len(path.parts) > 1)


def test_importing_loads_no_heavy_module():
    heavy = ["matplotlib", "sklearn", "pandas", "tqdm"]
    code = f"import sys, mklfeat; print([name for name in {heavy} if name in sys.modules])"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert run.stdout.strip() == "[]"
