"""What is stored comes back whole and read-only, and what has changed is caught."""

import copy
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from logs import Log

import mklfeat as mf
from mklfeat.kernels import Family, Gaussian, GaussianFamily, Linear

X = np.random.default_rng(0).normal(size=(14, 2))
Y = np.sin(2 * X[:, 0]) + np.cos(3 * X[:, 1])
FIRST, SECOND = (GaussianFamily((0.1, 10), columns=j) for j in range(2))
PLAIN = [Gaussian(0.5, columns=j) for j in range(2)]
STORED = ("kernel_weights", "dual_coef", "intercept", "atoms")


def plane():
    return Family(lambda s: lambda a, b: Gaussian(1)(a / s, b / s), [(0.3, 3)] * 2, resolution=25)


@pytest.mark.parametrize(
    ("kernels", "y", "options"),
    [
        (PLAIN, Y, {"fit_intercept": True, "normalize": "trace"}),
        ([*PLAIN, lambda a, b: 0 * a @ b.T], Y, {"p": 3}),
        ([Linear(), FIRST], Y, {}),
        ([plane(), Linear()], Y, {}),
        ([FIRST, SECOND], Y, {}),
        ([FIRST, SECOND], np.sin(X[:, 1]) + 0.3 * np.sin(9 * X[:, 1]), {"mu": 0.1}),
        ([FIRST, Linear(), SECOND, GaussianFamily((0.2, 5))], Y, {"fit_intercept": True}),
        ([FIRST, SECOND], Y, {"penalty": mf.penalties.Norm(), "mu": 1e3}),
    ],
)
def test_certify_takes_back_what_to_dict_writes(kernels, y, options):
    problem = mf.Problem(X, y, kernels, **options)
    solution = problem.solve()
    stored = json.loads(json.dumps(solution.to_dict(), allow_nan=False))
    for atoms in (stored["atoms"], stored["family_atoms"], solution.atoms):
        again = problem.certify(**{key: stored[key] for key in STORED} | {"atoms": atoms})
        assert again.objective == pytest.approx(solution.objective, rel=1e-9)
        assert again.predict(X + 0.1) == pytest.approx(solution.predict(X + 0.1), abs=1e-9)


def test_two_atoms_of_one_family_are_not_dealt_out_to_two():
    y = np.sin(X[:, 1]) + 0.3 * np.sin(9 * X[:, 1])
    problem = mf.Problem(X * [0, 1], y, [FIRST, SECOND], mu=0.1, fit_intercept=True)
    stored = problem.solve().to_dict()
    assert [len(atoms) for atoms in stored["family_atoms"]] == [0, 2]
    assert problem.certify(**{key: stored[key] for key in STORED}).status == "optimal"


def test_atoms_whose_family_is_in_doubt_are_refused():
    problem = mf.Problem(X, Y, [FIRST, SECOND])
    with pytest.raises(mf.InputError, match="family_atoms"):
        problem.certify(kernel_weights=[1, 1, 1], dual_coef=Y, atoms=[0.1, 1.0, 10.0])
    apart = problem.replace(kernels=[FIRST, GaussianFamily((20, 30))])
    assert apart.formulate("sdp", atoms=[0.1, 1.0, 25.0]).variables["kernel_weights"].size == 3


@pytest.mark.parametrize(
    "call",
    [
        lambda problem: problem.solve(),
        lambda problem: problem.replace(penalty=mf.penalties.Norm()).mu_max,
        lambda problem: problem.certify(kernel_weights=[1], dual_coef=Y, atoms=[1.0]),
        lambda problem: problem.fix_kernel([1], atoms=[1.0]),
    ],
)
def test_a_family_that_has_changed_is_caught(call):
    stretch = Log([1.0])  # no copy can hold it
    family = Family(lambda s: Gaussian(stretch[0] * s), (0.1, 10), scale="log", resolution=16)
    problem = mf.Problem(X, Y, family)
    stretch[0] = 1.01
    with pytest.raises(mf.InputError, match="has changed since"):
        call(problem)
    stretch[0] = 1.0
    call(problem)


def writable(result, path="", depth=3):
    """Yield the public names under which an array can be changed for good."""
    if isinstance(result, np.ndarray) and result.flags.writeable:
        yield path
    elif isinstance(result, list | tuple):
        for item in result:
            yield from writable(item, path, depth)
    elif depth and type(result).__module__.startswith("mklfeat"):
        for name in dir(result):
            held = not name.startswith("_") and name not in ("mu_max", "component_spreads")
            if held and (value := getattr(result, name)) is getattr(result, name):
                yield from writable(value, f"{path}.{name}", depth - 1)


def test_arrays_are_read_only_after_a_pickle_or_a_copy():
    problem = mf.Problem.from_features([X, X**2], Y, sample_weight=1 + Y**2)
    measures = mf.FunctionalProblem(lambda t: np.c_[np.cos(t), np.sin(t)], [1.0, 0.5])
    family = mf.Problem(X, Y, FIRST).solve()
    results = [problem, problem.verify(), problem.path([1, 2]), family, measures, measures.solve()]
    results.append(mf.check_loss(mf.losses.from_cvxpy(lambda y, u: (y - u) ** 2)))
    for result in results:
        for again in (pickle.loads(pickle.dumps(result, protocol=4)), copy.deepcopy(result)):
            assert not list(writable(again))
    assert copy.deepcopy(problem).solve().status == "optimal"


@pytest.mark.parametrize("name", ["features", "family", "path", "report", "measure", "loss_report"])
def test_arrays_of_old_pickles_are_read_only(name):
    folder = Path(__file__).parents[1] / "stored" / "pickles-0.1.0"
    assert not list(writable(pickle.loads((folder / f"{name}.pickle").read_bytes())))
