"""A numerical claim, and a table of them."""

from collections.abc import Sequence
from dataclasses import dataclass

from mklfeat._base.display import Table


@dataclass(frozen=True)
class Check:
    """One claim, which holds if its ``residual`` is at most its ``tolerance``."""

    name: str
    residual: float
    tolerance: float

    @property
    def passed(self) -> bool:
        return bool(self.residual <= self.tolerance)


def table_of(checks: Sequence[Check]) -> Table:
    """Lay out checks, one to a row."""

    def shown(value: float) -> str:
        return str(value) if isinstance(value, int) else f"{value:.1e}"

    rows = [
        [c.name, shown(c.residual), shown(c.tolerance), "ok" if c.passed else "NOT MET"]
        for c in checks
    ]
    return Table(["check", "residual", "allowed", ""], rows)
