"""Numbers held as the sum of two floats, which carries about 32 digits.

The sum and the product of two floats are each exactly the sum of two others (Knuth; Dekker). So
the rounding error of a step can be kept as a ``tail``, and only the tail's own rounding is lost.
"""

from dataclasses import dataclass

import numpy as np

from mklfeat._base.linalg import EPSILON, Matrix

#: The relative error of one product of such numbers: a few roundings of its tail.
TWOFOLD = 4 * EPSILON**2
_SPLITTER = 2.0**27 + 1  # cuts a float into two halves, whose products are exact


@dataclass(frozen=True, eq=False)
class Twofold:
    """The numbers ``head + tail``, where ``head`` is the nearest float."""

    head: Matrix
    tail: Matrix

    @classmethod
    def of(cls, values: Matrix) -> "Twofold":
        return cls(values, np.zeros(values.shape))

    @classmethod
    def sum_of(cls, left: Matrix, right: Matrix) -> "Twofold":
        """Add two floats exactly."""
        head = left + right
        taken = head - left
        return cls(head, (left - (head - taken)) + (right - taken))

    def plus(self, other: "Twofold") -> "Twofold":
        """Add, to within ``TWOFOLD`` of the sum of the two sizes."""
        heads = Twofold.sum_of(self.head, other.head)
        return Twofold.sum_of(heads.head, heads.tail + (self.tail + other.tail))

    def times(self, other: "Twofold") -> "Twofold":
        """Multiply entry by entry, to within ``TWOFOLD`` of the product."""
        head = self.head * other.head
        (a, b), (c, d) = _halves(self.head), _halves(other.head)
        lost = (((a * c - head) + a * d) + b * c) + b * d
        return Twofold.sum_of(head, lost + (self.head * other.tail + self.tail * other.head))

    def total(self) -> "Twofold":
        """Add along the last axis, in pairs. See :func:`total_error`."""
        head, tail = self.head, self.tail
        while (half := head.shape[-1] // 2) > 0:
            first, second, odd = slice(half), slice(half, 2 * half), slice(2 * half, None)
            left = Twofold(head[..., first], tail[..., first])
            pairs = left.plus(Twofold(head[..., second], tail[..., second]))
            head = np.concatenate([pairs.head, head[..., odd]], axis=-1)
            tail = np.concatenate([pairs.tail, tail[..., odd]], axis=-1)
        return Twofold(head[..., 0], tail[..., 0])


def total_error(n_terms: int) -> float:
    """Return the error of a total of products, relative to the sum of their sizes."""
    return (n_terms.bit_length() + 1) * TWOFOLD


def _halves(values: Matrix) -> tuple[Matrix, Matrix]:
    stretched = _SPLITTER * values
    upper = stretched - (stretched - values)
    return upper, values - upper
