"""Opening pickles of release 0.1.0, which name private modules that have moved since.

A pickle imports each class's module by name. Importing any of them imports ``mklfeat`` first, which
registers a stand-in under each old name, so a plain ``pickle.load`` or ``joblib.load`` finds it.
"""

import sys
from importlib import import_module
from types import ModuleType

#: The modules that solutions, reports and estimators named in 0.1.0, and where the classes are now.
#: A new name follows a colon.
_MOVED = {
    "_box": {"Box": "_base.box"},
    "_continuum": {},
    "_continuum.families": {"GammaNorm": "_kernel_sets.continuum.families"},
    "_functional": {},
    "_functional.functionals": dict.fromkeys(
        ["Density", "Functionals"], "_problems.functional.functionals"
    ),
    "_functional.quadrature": {"Rule": "_problems.functional.quadrature"},
    "_functional.solution": {"FunctionalSolution": "_problems.functional.solution"},
    "_loss_check": {"LossReport": "_loss_checks.report"},
    "_path": {"Path": "_problems.results.path"},
    "_predictors": dict.fromkeys(
        ["FeaturePredictor", "GramPredictor", "KernelPredictor", "SumPredictor"],
        "_kernel_sets.predictors",
    ),
    "_report": {"Check": "_base.checks", "Report": "_problems.results.report"},
    "_solution": {"Solution": "_problems.results.solution"},
    "losses._base": {"_FromCvxpy": "losses._from_cvxpy:_CvxpyLoss"},
    "penalties": {"_FromCvxpy": "penalties._from_cvxpy:_CvxpyPenalty"},
}


def register_old_modules() -> None:
    """Make each old module name importable, holding the classes that pickles ask of it."""
    for old_name, homes in _MOVED.items():
        if (module := sys.modules.get(f"mklfeat.{old_name}")) is None:
            module = sys.modules[f"mklfeat.{old_name}"] = ModuleType(f"mklfeat.{old_name}")
            module.__path__ = []  # it may be asked for a module within it
        for name, home in homes.items():
            path, _, new_name = home.partition(":")
            setattr(module, name, getattr(import_module(f"mklfeat.{path}"), new_name or name))
