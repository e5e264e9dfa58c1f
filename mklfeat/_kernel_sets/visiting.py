"""Products with a built-in kernel's exact Gram matrix, whose entries are visited one by one."""

from dataclasses import dataclass

import numpy as np

from mklfeat._base.linalg import Vector, dot, inner
from mklfeat._base.rounding import Enclosure, sharp_product
from mklfeat.kernels._accuracy import FINER, entry_error, finer_values, has_finer_values
from mklfeat.kernels._base import Kernel, _Sum
from mklfeat.kernels._rows import Pairs, Rows

_CHUNK = 2**18  # entries visited at a time


@dataclass(frozen=True, eq=False)
class Source:
    """A kernel on some rows, times a ``scale``."""

    kernel: Kernel
    inputs: Rows
    scale: float = 1.0

    def image(self, vector: Vector) -> Enclosure:
        """Enclose ``G vector``, in m^2 steps but little memory, and in long doubles if possible."""
        kernel, inputs = _Sum((self.kernel,), self.scale), self.inputs
        exact = Enclosure.exact(vector)
        is_finer, step = has_finer_values(kernel), max(_CHUNK // len(vector), 1)
        values, errors = np.empty((2, len(vector)))
        for start in range(0, len(vector), step):
            chunk = slice(start, start + step)
            pairs = Pairs(inputs[chunk], inputs)
            entries = finer_values(kernel, pairs) if is_finer else kernel._evaluate(pairs)
            heads = entries.astype(float, copy=False)
            product = sharp_product(heads, exact)
            product = product.plus(Enclosure.exact(dot((entries - heads).astype(float), vector)))
            values[chunk], errors[chunk] = product.values, product.errors
        diagonal = kernel._diagonal(inputs)
        assert diagonal is not None
        slack = np.sqrt(entry_error(kernel, inputs) * (FINER if is_finer else 1) * diagonal)
        return Enclosure(values, errors + slack * inner(slack, np.abs(vector)))
