"""The step from weights that are in their set to a tolerance, to weights that are in it exactly.

They are moved a little way towards the set's centre, and then corrected to meet its equations.
That point is only enclosed, and the inequalities are checked on the whole enclosure. The centre
itself is proved to be in the set, so there is always such a step.
"""

from contextlib import suppress
from dataclasses import dataclass, field

import cvxpy as cp
import numpy as np
from scipy import sparse

from mklfeat._base.errors import SolverError
from mklfeat._base.linalg import EPSILON, Vector
from mklfeat._base.rounding import Enclosure
from mklfeat._convex.backend.solving import solve_small
from mklfeat._convex.conic.equations import Equations, NoProofError
from mklfeat._convex.tracing.evaluation import Evaluator
from mklfeat._convex.tracing.rules import Rules, shares_inwards
from mklfeat._convex.vector_functions import VectorFunction


@dataclass(frozen=True, eq=False)
class WeightSteps:
    """The steps into one set. A point of it holds the shares, and then its latent variables."""

    members: VectorFunction
    #: A point is ``moves @ coordinates``, which keeps a weight that must be 0 at exactly 0.
    moves: sparse.csr_array
    equations: Equations
    #: The coordinates of the centre.
    centre: Vector
    #: The last step, since an answer is valued several times at the same weights.
    _last: dict[bytes, Vector] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(cls, members: VectorFunction, centre: Vector) -> "WeightSteps | None":
        """Return them, or None if no point near this centre is proved to be in the set."""
        shares, term = members.traced()
        rules = Rules(term, [shares])
        if rules.latent:
            # With nothing to minimise, an interior-point method ends in the middle of the set.
            with suppress(SolverError):
                solve_small(0 * cp.sum(shares), [*term.constraints, shares == centre])
        if (latent := rules.latent_values()) is None:
            return None
        may_move = sparse.eye_array(len(centre), format="csr")[:, centre > 0]
        moves = sparse.block_diag([may_move, rules.latent_moves], format="csr")
        try:
            equations = _equations_in(rules, moves)
        except NoProofError:
            return None
        steps = cls(members, moves, equations, _coordinates(moves, np.append(centre, latent)))
        is_inside = (steps._excesses(rules, steps._enclosed(steps.centre)) <= 0).all()
        return steps if is_inside else None

    def below_a_member(self, shares: Vector) -> Vector:
        """Return shares near these that some point of the set is proved to reach or exceed."""
        if (found := self._last.get(key := shares.tobytes())) is None:
            found = self._stepped(shares)
            self._last.clear()
            self._last[key] = found
        return found

    def _stepped(self, shares: Vector) -> Vector:
        variable, term = self.members.traced()
        rules = Rules(term, [variable])
        inside = self._enclosed(self.centre)
        if rules.latent and not np.isfinite(Evaluator(term, [variable], 1.0)(shares)):
            return self._least_shares(inside)
        latent = rules.latent_values()
        assert latent is not None
        start = _coordinates(self.moves, np.append(shares, latent))
        # Large entries have room to move, and a small one would be made negative.
        start = self.equations.approached(start, np.abs(start) + EPSILON)
        excesses = self._excesses(rules, point := self._enclosed(start))
        if (excesses <= 0).all():
            return self._least_shares(point)
        for share in shares_inwards(excesses, self._excesses(rules, inside)):
            point = self._enclosed(start + share * (self.centre - start))
            if (self._excesses(rules, point) <= 0).all():
                return self._least_shares(point)
        return self._least_shares(inside)

    def _enclosed(self, coordinates: Vector) -> Enclosure:
        """Enclose a point near these coordinates that meets the equations exactly."""
        found = self.equations.solved_near(coordinates)
        return Enclosure(self.moves @ found.values, self.moves @ found.errors)

    def _least_shares(self, point: Enclosure) -> Vector:
        lowest = np.where(
            point.errors > 0, np.nextafter(point.values - point.errors, -1), point.values
        )
        return lowest[: self.members.size]

    def _excesses(self, rules: Rules, point: Enclosure) -> Vector:
        """Return the most that each inequality can be broken by, the weights' signs included."""
        return np.append(rules.excesses(point), -self._least_shares(point))


def _coordinates(moves: sparse.csr_array, point: Vector) -> Vector:
    return np.asarray((moves.T @ point) / moves.sum(axis=0))


def _equations_in(rules: Rules, moves: sparse.csr_array) -> Equations:
    """Write the equations in the coordinates, without those that then say 0 = 0."""
    matrix, constants = sparse.csr_array((0, moves.shape[1])), np.zeros(0)
    if rules.equations:
        on_points, constants = rules.linear_form
        matrix = on_points @ moves
    kept = (abs(matrix).sum(axis=1) > 0) | (constants != 0)
    return Equations(matrix[kept].T.tocsr(), constants[kept], sparse.csr_array((moves.shape[1], 0)))
