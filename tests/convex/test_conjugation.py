"""Both automatic conjugates against closed forms. These pin what we assume of CVXPY."""

import cvxpy as cp
import numpy as np
import pytest
from custom_cases import BUILT_IN, TARGETS, M, outliers
from scipy.special import xlogy

from mklfeat import losses
from mklfeat._convex.conic import conjugation
from mklfeat._convex.terms import Term
from mklfeat._convex.tracing import separability
from mklfeat.losses._base import traced

V = np.array([0.1, 0.25, 0.3, 0.35])
each_loss = pytest.mark.parametrize(("loss", "kind"), BUILT_IN, ids=str)


def conic(term, u, v):
    cost, constraints = conjugation.conjugate(
        Term(cp.sum(term.cost), term.constraints), u, cp.Constant(v)
    )
    return cp.Problem(cp.Minimize(cost), constraints).solve("CLARABEL")


def slopes_of(loss, y):
    return np.clip(np.linspace(-2.5, 2.5, M), *loss.conjugate_domain(y))


@each_loss
def test_conic_duality_matches_each_closed_form(loss, kind):
    y = TARGETS[kind]
    v = slopes_of(loss, y)
    u, term = traced(loss, y)
    assert conic(term, u, v) == pytest.approx(loss.conjugate(y, v).sum(), rel=1e-6, abs=1e-6)


@each_loss
@pytest.mark.parametrize("scale", [1e-8, 1.0, 1e8])
def test_chords_match_each_closed_form(loss, kind, scale):
    scale = 1.0 if kind == "label" else scale
    y = scale * TARGETS[kind]
    v = slopes_of(loss, y)  # many of these are ends of the domain, where the supremum is on a ray
    chords = losses.from_cvxpy(loss.expression).conjugate(y, v)
    assert chords == pytest.approx(loss.conjugate(y, v), rel=1e-11, abs=1e-11 * max(scale, 1))


@each_loss
def test_chords_are_infinite_just_outside_the_domain(loss, kind):
    y, automatic = TARGETS[kind], losses.from_cvxpy(loss.expression)
    for end, step in zip(loss.conjugate_domain(y), (-1e-10, 1e-10), strict=True):
        bounded = np.isfinite(np.full(M, end))
        beyond = automatic.conjugate(y, np.where(bounded, end + step, 0.0))
        assert (np.isinf(beyond) == bounded).all()


@pytest.mark.parametrize(
    ("function", "v", "expected"),
    [
        (lambda y, u: -cp.log(u), -V, -1 - np.log(V)),
        (lambda y, u: cp.inv_pos(-u), V, -2 * np.sqrt(V)),  # CVXPY's value at 0 is -inf
        (lambda y, u: -cp.entr(u), V, np.exp(V - 1)),
        (lambda y, u: -cp.sqrt(u), -V, 1 / (4 * V)),
        (lambda y, u: cp.exp(u), V - 0.1, xlogy(V - 0.1, V - 0.1) - V + 0.1),  # unattained at 0
        (lambda y, u: cp.exp(1e9 * u) / 1e9, V, (xlogy(V, V) - V) / 1e9),
        (lambda y, u: cp.power(u, 3), -V, 0 * V),  # CVXPY's cube is finite, and wrong, below 0
        (lambda y, u: (0 * u, [u >= 40, u <= 40.5]), V, 40.5 * V),
        (lambda y, u: (0 * u, [cp.inv_pos(u) <= 2]), -V, -V / 2),
        (lambda y, u: cp.multiply(V, u) - 7, V, 7 + 0 * V),
    ],
)
def test_chords_on_awkward_domains(function, v, expected):
    found = losses.from_cvxpy(function).conjugate(np.ones(4), v)
    assert found == pytest.approx(expected, rel=1e-11, abs=1e-14)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda u: cp.max(u) + 5, -5),
        (lambda u: cp.square(cp.norm(u)), V @ V / 4),
        (cp.log_sum_exp, xlogy(V, V).sum()),
        (lambda u: cp.sum(cp.power(cp.abs(u), 3, approx=False)) / 3, (V**1.5).sum() / 1.5),
        (
            lambda u: cp.square(cp.sigma_max(cp.reshape(u, (2, 2), order="C"))),
            np.linalg.norm(V.reshape(2, 2), "nuc") ** 2 / 4,
        ),
        # A geometric mean of t costs at least 4 t (prod V)^(1/4); then minimise over t.
        (
            lambda u: cp.square(cp.pos(1 - cp.geo_mean(u, approx=False))) + 2 * V @ u,
            -4 * V.prod() ** 0.25 + 4 * V.prod() ** 0.5,
        ),
    ],
    ids=["linear", "second order", "exponential", "power", "semidefinite", "n-d power"],
)
def test_each_kind_of_cone(function, expected):
    u = cp.Variable(4)
    assert conic(Term(function(u), []), u, V) == pytest.approx(expected, abs=1e-6)


def test_a_latent_loss_has_its_value_and_slopes_far_from_the_data():
    latent, huber, y = losses.from_cvxpy(outliers), losses.Huber(0.5), np.ones(4)
    far = np.full(4, 2.0**21)
    assert latent.value(y, far) == pytest.approx(huber.value(y, far), rel=1e-8)
    assert np.array(latent.conjugate_domain(y)) == pytest.approx(np.outer([-1, 1], y), rel=1e-6)


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
def test_a_minimum_comes_back_in_the_callers_units(unit):
    u = cp.Variable(4)
    limit = u <= unit
    cost = cp.norm(u - 3 * unit) + unit
    assert conjugation.accurate_minimum(cost, [limit], unit) / unit == pytest.approx(5, rel=1e-9)
    assert u.value / unit == pytest.approx(np.ones(4), rel=1e-6)
    assert limit.dual_value == pytest.approx(np.full(4, 0.5), rel=1e-5)


@pytest.mark.parametrize(
    ("function", "proven"),
    [
        (lambda u: cp.huber(V - u) / 2 + cp.maximum(u, 0, -2 * u), True),
        (lambda u: cp.max(cp.vstack([u, -u]).T, axis=1), True),
        (lambda u: cp.hstack([cp.abs(u[:2]), cp.square(u[2:])]), True),
        (lambda u: cp.abs(u[::-1]), False),
        (lambda u: cp.abs(cp.cumsum(u)), False),
        (lambda u: cp.abs(u - u[0]), False),
        (lambda u: cp.abs(u) + cp.pos(cp.sum(u) - 1e9), False),
        (lambda u: cp.max(cp.vstack([u, u, u, u]), axis=1), False),
        (lambda u: cp.abs(np.eye(4)[::-1] @ u), False),
    ],
)
def test_separability_is_read_from_the_tree(function, proven):
    assert separability.is_proven(Term(function(cp.Variable(4)), []), 4) == proven
