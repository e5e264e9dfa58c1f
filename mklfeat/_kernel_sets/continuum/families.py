"""Families of kernels, and any fixed kernels beside them, on the rows of ``X``."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from mklfeat._base import validation
from mklfeat._base.box import Box, grid
from mklfeat._base.errors import InputError
from mklfeat._base.linalg import Matrix, Vector, dot, frozen, inner
from mklfeat._kernel_sets.base import GivenSet, Keys
from mklfeat._kernel_sets.continuum import atoms
from mklfeat._kernel_sets.continuum.atoms import Atom
from mklfeat._kernel_sets.continuum.base import Continuum
from mklfeat._kernel_sets.continuum.gaussian import GaussianProfiles
from mklfeat._kernel_sets.continuum.search import Curvature, Profile
from mklfeat._kernel_sets.continuum.skeleton import Skeleton
from mklfeat._kernel_sets.grams import admit
from mklfeat._kernel_sets.lists import EvaluatedList
from mklfeat._kernel_sets.matrices import Gram, Grams
from mklfeat.kernels import Family, GaussianFamily, Kernel
from mklfeat.kernels._rows import Pairs, Rows

#: The most Gram matrices that one proof over a user's family may evaluate.
_PROOF_BUDGET = 100_000

Point: TypeAlias = Sequence[float] | Vector


class _Evaluator:
    """Evaluates one family's kernels on the training rows."""

    def __init__(
        self, family: Family, rows: Rows, normalize: bool, pairs: Pairs | None = None
    ) -> None:
        self.family, self.box, self._rows, self._normalize = family, family._box, rows, normalize
        self.pairs = pairs or Pairs(rows, rows)

    def parameter(self, point: Point) -> Any:
        theta = self.box.parameters(np.array([point]))[0]
        return float(theta) if self.box.scalar else theta

    def gram(self, point: Point) -> Matrix:
        return self.scaled_gram(point)[0]

    def scaled_gram(self, point: Point) -> tuple[Matrix, float]:
        """Return a checked Gram matrix, and the factor that normalisation put on it."""
        theta = self.parameter(point)
        kernel = self.family._kernel(theta)._fitted(self._rows)
        # Another kernel may hand back an array that it, or the user, still holds.
        fresh = isinstance(self.family, GaussianFamily)
        gram = np.array(kernel._evaluate(self.pairs), order="C", copy=None if fresh else True)
        admit(
            f"The Gram matrix of {self.family!r} at theta = {theta}", gram, trusted=kernel._trusted
        )
        if not (self._normalize and gram.trace() > 0):
            return gram, 1.0
        scale = 1 / float(gram.trace())
        return np.multiply(gram, scale, out=gram), scale

    def squares(self, points: Matrix, vector: Vector) -> Vector:
        return np.array([inner(vector, dot(self.gram(point), vector)) for point in points])


class FamilySet(Continuum, GivenSet):
    """Keeps the Gram matrices of the fixed kernels, and of the latest working set."""

    def __init__(self, rows: Rows, members: Sequence[Kernel | Family], normalize: bool) -> None:
        self._rows, self._members, self._normalize = rows, tuple(members), normalize
        m = len(rows)
        validation.require_memory(
            8 * (30 + 4 * len(members)) * m**2, f"A family on {m:,} samples", "Use fewer rows."
        )
        shared: dict[Any, Pairs] = {}
        self._families = {
            r: _Evaluator(
                member,
                rows,
                normalize,
                shared.setdefault(getattr(member, "columns", r), Pairs(rows, rows)),
            )
            for r, member in enumerate(members)
            if isinstance(member, Family)
        }
        self._held: dict[Atom, tuple[Gram, float]] = {}
        self._permanent: dict[Atom, tuple[Gram, float]] = {}
        if fixed := [member for member in members if isinstance(member, Kernel)]:
            kernel_list = EvaluatedList.read(rows, fixed, normalize, as_grams=True)
            assert isinstance(kernel_list.matrices, Grams)
            self._permanent = dict(
                zip(
                    self._fixed(),
                    zip(kernel_list.matrices.grams, kernel_list.scales, strict=True),
                    strict=True,
                )
            )

        self._gaussians = {}
        for r, evaluator in self._families.items():
            if isinstance(evaluator.family, GaussianFamily):
                distances = evaluator.pairs.squared_distances(
                    rows.positions(evaluator.family.columns)
                )
                self._gaussians[r] = GaussianProfiles(distances, evaluator.box)
        # This visits each user's grid, so a faulty family is refused at once.
        self._skeletons = {
            r: Skeleton.of(
                evaluator.gram,
                grid(evaluator.box.dimension, evaluator.family.resolution),
                m,
                1 / len(self._families),
            )
            for r, evaluator in self._families.items()
            if r not in self._gaussians
        }

    @property
    def members(self) -> tuple[Kernel | Family, ...]:
        return self._members

    @property
    def rows(self) -> Rows:
        return self._rows

    def renormalized(self, normalize: bool) -> "FamilySet":
        return FamilySet(self.rows, self.members, normalize)

    @property
    def boxes(self) -> list[Box | None]:
        return [m._box if isinstance(m, Family) else None for m in self.members]

    @property
    def widest(self) -> int:
        return int(np.clip(2**25 // len(self.rows) ** 2, 16, 256))

    @property
    def description(self) -> str:
        count = len(self._families)
        families = (
            repr(next(iter(self._families.values())).family) if count == 1 else f"{count} families"
        )
        return families + (f" and {len(self._permanent)} fixed" if self._permanent else "")

    def _is_bounded(self, member: int) -> bool:
        # A user's curvature bound is for the kernels as written, not as normalised.
        return member in self._gaussians or not (
            self._families[member].family.curvature is None or self._normalize
        )

    @property
    def caveat(self) -> str | None:
        if all(self._is_bounded(member) for member in self._families):
            return None
        return (
            "The lower bound rests on a search over the family, which can miss a narrow peak. "
            "A curvature bound (Family's curvature=, without normalize) makes it a proof."
        )

    def _grams_of(self, keys: Keys) -> list[tuple[Gram, float]]:
        known = self._permanent | self._held
        fresh = [key for key in keys if key not in known]
        validation.require_memory(
            8 * len(fresh) * len(self.rows) ** 2, f"{len(fresh)} atoms", "Use fewer."
        )
        for key in fresh:
            gram, scale = self._families[key.member].scaled_gram(key.point)
            known[key] = Gram(frozen(gram)), scale
        if fresh:
            self._held = {key: known[key] for key in keys}
        return [known[key] for key in keys]

    def matrices(self, keys: Keys) -> Grams:
        return Grams(tuple(gram for gram, _ in self._grams_of(keys)))

    def image(self, vector: Vector, key: Atom) -> Vector:
        known = self._permanent.get(key) or self._held.get(key)
        return dot(known[0].matrix if known else self._families[key.member].gram(key.point), vector)

    def profile(self, member: int, dual: Vector) -> Profile:
        if member in self._gaussians:
            return self._gaussians[member].profile(dual, 1 / len(dual) if self._normalize else 1.0)
        family, box = self._families[member].family, self._families[member].box

        def squares(points: Matrix) -> Vector:
            keys = atoms.at(member, points)
            return np.array([inner(dual, self.image(dual, key)) for key in keys])

        def curvature() -> Curvature:
            mesh = grid(box.dimension, 2)
            values = squares(mesh.reshape(-1, box.dimension)).reshape(mesh.shape[:-1])
            bounds = family._curvature(dual) * box.lengths**2
            return Curvature(values, bounds, _PROOF_BUDGET)

        samples = self._skeletons[member].samples(squares, dual)
        return Profile(squares, samples, curvature if self._is_bounded(member) else None)

    def keys_at(self, parameters: Any) -> list[Atom]:
        """Return the fixed kernels and a user's atoms, in the order of a solution's weights."""
        count = len(self._families)
        lists = [parameters] if count == 1 else parameters
        if (
            parameters is None
            or not isinstance(lists, Sequence | np.ndarray)
            or np.isscalar(lists)
            or len(lists) != count
        ):
            raise InputError(
                "A family is a continuum, so say which of its kernels to use: pass atoms=, an "
                f"array of parameters, or a list of one array per family. Got {parameters!r}."
            )
        keys = self._fixed()
        for (member, evaluator), theta in zip(self._families.items(), lists, strict=True):
            if isinstance(theta, tuple):  # a solution's own atoms, with None for each fixed kernel
                theta = [atom for atom in theta if atom is not None]
            keys += atoms.at(member, evaluator.box.points("atoms", theta)) if np.size(theta) else []
        if not keys or len(set(keys)) < len(keys):
            raise InputError(
                f"atoms must hold at least one parameter, and none twice; got {parameters!r}."
            )
        return sorted(keys, key=lambda key: key.member)

    def shown_keys(self, keys: Keys) -> list[Atom]:
        """Return the kernels that a solution lists: every fixed one, and its atoms."""
        return sorted(dict.fromkeys([*self._fixed(), *keys]), key=lambda key: key.member)

    def atoms_of(self, keys: Keys) -> Any:
        """Return the parameters of these kernels, as ``Solution.atoms`` has them."""
        parameters = [
            self._families[key.member].parameter(key.point) if key.point else None for key in keys
        ]
        return frozen(np.array(parameters)) if len(self.members) == 1 else tuple(parameters)

    def as_list(self, keys: Keys) -> EvaluatedList:
        """Return these kernels as a finite list."""
        kernels, names = [], []
        for key, theta in zip(keys, self.atoms_of(keys), strict=True):
            member = self.members[key.member]
            kernel = member._kernel(theta) if isinstance(member, Family) else member
            name = kernel._fitted(self.rows)._label(self.rows)
            if isinstance(member, Family) and (member.name or not kernel._trusted):
                name = f"{member.name or name} at {', '.join(f'{x:.6g}' for x in np.ravel(theta))}"
            kernels.append(kernel)
            names.append(name)
        scales = np.array([scale for _, scale in self._grams_of(keys)])
        fitted = tuple(kernel._fitted(self.rows) for kernel in kernels)
        return EvaluatedList(
            self.matrices(keys), scales, tuple(names), self.rows, tuple(kernels), fitted
        )

    def profile_of(self, keys: Keys, coef: Vector) -> "GammaNorm":
        """Return ``theta -> ||Gamma(theta)||`` in a form that holds no Gram matrix."""
        families = tuple(evaluator.family for evaluator in self._families.values())
        numbers = {member: number for number, member in enumerate(self._families)}
        owners = tuple(numbers.get(key.member) for key in keys)
        return GammaNorm(families, owners, self.rows, self._normalize, coef)


@dataclass(frozen=True, eq=False)
class GammaNorm:
    """``sqrt(c' G(theta) c)`` over each family of a solution."""

    families: tuple[Family, ...]
    #: For each of the solution's kernels, the number of its family, or None if it is fixed.
    owners: tuple[int | None, ...]
    rows: Rows
    normalize: bool
    coef: Vector

    def __call__(self, theta: Any, family: int) -> Vector:
        if validation.count("family", family, least=0) >= len(self.families):
            raise InputError(f"family must be below {len(self.families)}; got {family}.")
        evaluator = _Evaluator(self.families[family], self.rows, self.normalize)
        shape = evaluator.box.checked("theta", theta)[1]
        squares = evaluator.squares(evaluator.box.points("theta", theta), self.coef)
        return np.sqrt(np.maximum(squares, 0)).reshape(shape)
