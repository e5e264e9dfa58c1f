"""``class_weight``: a factor on the losses of each class's samples."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mklfeat._base import validation
from mklfeat._base.errors import InputError
from mklfeat._base.linalg import Vector


def class_factors(class_weight: Any, classes: NDArray[Any], totals: Vector) -> Vector:
    """Return each class's factor. ``totals`` holds the sum of each class's sample weights."""
    if isinstance(class_weight, Mapping):
        return _listed(class_weight, classes.tolist())
    if isinstance(class_weight, str) and class_weight == "balanced":
        # A class of no weight is as good as absent.
        present = totals > 0
        return np.where(present, totals[present].mean() / np.where(present, totals, 1.0), 0.0)
    raise InputError(
        f"class_weight must be None, 'balanced' or a dict from labels to factors; got "
        f"{class_weight!r}."
    )


def _listed(given: Mapping[Any, float], labels: list[Any]) -> Vector:
    """Look each label up. The label "1" also answers to the key 1, as in scikit-learn."""
    keys = {str(key): key for key in given} | {key: key for key in given}
    used = {keys[label] for label in labels if label in keys}
    unlisted = [label for label in labels if label not in keys]
    # A fold may lack a class, so a spare key is taken for a mistake only if a label lacks one.
    if unlisted and (spare := [key for key in given if key not in used]):
        raise InputError(f"class_weight has the keys {spare}, but the labels are {labels}.")
    factors = [given[keys[label]] if label in keys else 1.0 for label in labels]
    return validation.weights("class_weight", factors, len(labels), "class")
