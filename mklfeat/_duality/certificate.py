"""The two bounds together. Each holds by itself, so the best of each may be kept."""

from dataclasses import dataclass, replace

from mklfeat._base.assumptions import Assumption, Assumptions, Ground, together
from mklfeat._duality.history import History
from mklfeat._duality.instance import Instance
from mklfeat._duality.points import DualPoint, PrimalPoint, better, restricted
from mklfeat._kernel_sets.products.scan import Keys

_CROSSED = Assumption(
    Ground.ESTIMATED,
    "The dual value exceeded the objective, so it is no bound, and lower_bound is only an estimate "
    "that keeps their distance. If the loss is your own, test it with check_loss.",
)


@dataclass(frozen=True, eq=False)
class Certificate:
    """An answer on the kernels ``keys``, and a lower bound that holds over the whole set."""

    keys: Keys
    primal: PrimalPoint
    dual: DualPoint
    #: The name of what found the answer.
    solver: str
    #: How the bounds closed, if a run watched them.
    history: History | None = None

    @property
    def relative_gap(self) -> float:
        """The relative distance between the two bounds."""
        return self.primal.gap_to(self.dual.value)

    def assumptions_in(self, instance: Instance) -> Assumptions:
        """Return all that its two bounds on this instance take on trust."""
        stepped = self.primal.step.assumptions if self.primal.step else ()
        return together(self.dual.assumptions, instance.assumptions, stepped)

    def with_primal(self, keys: Keys, primal: PrimalPoint) -> "Certificate":
        """Return it with another answer, which may be a sparser one rather than a lower one."""
        return replace(self, keys=keys, primal=primal)

    def with_dual(self, dual: DualPoint) -> "Certificate":
        """Return it with this lower bound, unless its own is higher."""
        return replace(self, dual=better(self.dual, dual))

    def uncrossed(self) -> "Certificate":
        """True bounds cannot cross. If these do, withdraw the lower one, but keep the gap."""
        upper, lower = self.primal.value, self.dual.value
        if not lower > upper:
            return self
        assumptions = together(self.dual.assumptions, [_CROSSED])
        return replace(
            self, dual=replace(self.dual, value=upper - (lower - upper), assumptions=assumptions)
        )

    def merged(self, newer: "Certificate") -> "Certificate":
        """Return the lower of the two answers, with the higher of the two bounds."""
        best = newer if newer.primal.value < self.primal.value else self
        return replace(best, dual=better(self.dual, newer.dual))

    def on(self, keys: Keys) -> "Certificate":
        """Return it rewritten for another list of kernels, which includes its active ones."""
        return self.with_primal(keys, restricted(self.keys, self.primal, keys))
