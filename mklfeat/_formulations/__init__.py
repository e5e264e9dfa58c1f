"""The three CVXPY formulations. None looks at another's answer."""

from collections.abc import Callable

from mklfeat._base.errors import InputError
from mklfeat._bounds.norms import BlockNorm
from mklfeat._duality.instance import Instance, Subproblem
from mklfeat._formulations import feature, kernel, sdp
from mklfeat._formulations.expansion import Expansion, StepProgram
from mklfeat._formulations.shared import Program
from mklfeat._objective.base import Objective

BUILDERS: dict[str, Callable[[Subproblem], Program]] = {
    "feature": feature.formulate,
    "kernel": kernel.formulate,
    "sdp": sdp.formulate,
}


#: The same two sides, as Newton's step.
STEPS: dict[str, Callable[[Objective, BlockNorm, Expansion], StepProgram]] = {
    "feature": feature.step,
    "kernel": kernel.step,
}


def require_applicable(name: object, instance: Instance) -> None:
    """Refuse an unknown formulation, or one that cannot express this problem."""
    if not isinstance(name, str) or name not in BUILDERS:
        raise InputError(f"formulation must be 'feature', 'kernel' or 'sdp'; got {name!r}.")
    if name == "sdp":
        sdp.require_expressible(instance)
