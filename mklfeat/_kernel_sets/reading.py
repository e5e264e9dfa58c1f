"""From the ``kernels`` argument of ``Problem`` to a set of kernels."""

from collections.abc import Iterable
from typing import Any

from mklfeat._base.errors import InputError
from mklfeat._kernel_sets.base import GivenSet
from mklfeat._kernel_sets.continuum.families import FamilySet
from mklfeat._kernel_sets.finite import FiniteSet
from mklfeat._kernel_sets.lists import EvaluatedList
from mklfeat.kernels._base import Kernel, as_kernel
from mklfeat.kernels._family import Family
from mklfeat.kernels._rows import Rows


def kernel_set_on(rows: Rows, kernels: Any, n_samples: int, normalize: bool) -> GivenSet:
    """Evaluate a list of kernels, families or both on the rows."""
    if len(rows) != n_samples:
        raise InputError(
            f"X and y must have a row for each sample: X has {len(rows)} rows, so y must have "
            f"shape ({len(rows)},); got shape ({n_samples},)."
        )
    listed = [kernels] if isinstance(kernels, Family) or callable(kernels) else kernels
    if not isinstance(listed, Iterable) or isinstance(listed, str) or not (listed := list(listed)):
        raise InputError(
            f"kernels must list at least one kernel, such as [Gaussian()]; got {kernels!r}."
        )
    members = [
        k if isinstance(k, Family) else as_kernel(k, f"kernels[{r}]") for r, k in enumerate(listed)
    ]
    fixed = [member for member in members if isinstance(member, Kernel)]
    if len(fixed) == len(members):
        return FiniteSet(EvaluatedList.read(rows, fixed, normalize))
    return FamilySet(rows, members, normalize)
