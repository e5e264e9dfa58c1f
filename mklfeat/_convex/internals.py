"""Everything that reads CVXPY's internals, for its versions 1.9 and 1.10."""

import cvxpy as cp
import numpy as np
from scipy import sparse

from mklfeat._convex.cones import Cones
from mklfeat._convex.conic_form import ConicForm
from mklfeat._convex.terms import Term, quiet_solver


def conic_form(term: Term, argument: cp.Expression, *, squares: bool = True) -> ConicForm:
    """Return a scalar ``term`` as a function of the vector ``argument``.

    With ``squares``, a sum of squares in the cost stays one, which is better conditioned than
    its second-order cones.
    """
    # CVXPY replaces variables that have attributes, so follow a plain copy instead.
    point = cp.Variable(argument.size)
    problem = cp.Problem(cp.Minimize(term.cost), [point == argument, *term.constraints])
    with quiet_solver():
        data, _, inverse = problem.get_problem_data(
            "CLARABEL", ignore_dpp=True, solver_opts={"use_quad_obj": squares}
        )
    n_rows, n_columns = data["A"].shape
    quadratic = sparse.csr_array(data.get("P", (n_columns, n_columns)))
    curvatures = quadratic.diagonal()
    if quadratic.count_nonzero() > np.count_nonzero(curvatures > 0):
        return conic_form(term, argument, squares=False)  # only a diagonal is plainly convex

    matrix = sparse.csr_array(data["A"])
    matrix.eliminate_zeros()
    slots = data["param_prob"].var_id_to_col[point.id] + np.arange(point.size)
    ties = matrix[:, slots].tocsc()
    dims, squared = data["dims"], np.flatnonzero(curvatures)
    power = [*((alpha, 1 - alpha) for alpha in dims.p3d), *dims.pnd]
    cones = Cones(
        dims.zero + len(squared),
        dims.nonneg,
        tuple(dims.soc),
        tuple(dims.psd),
        dims.exp,
        tuple(tuple(map(float, exponents)) for exponents in power),
    )
    if ties.data.tolist() != [1.0] * point.size or cones.n_rows != n_rows + len(squared):
        raise NotImplementedError(f"CVXPY {cp.__version__} wrote a form that mklfeat cannot read.")

    rest = np.delete(np.arange(n_rows), ties.indices)
    picks = sparse.eye_array(n_columns, format="csr")[squared]
    stacked = sparse.vstack([matrix[ties.indices], picks, matrix[rest]], format="csr")
    latent = np.delete(np.arange(n_columns), slots)
    return ConicForm(
        matrix=stacked[:, latent],
        limits=np.concatenate([data["b"][ties.indices], np.zeros(len(squared)), data["b"][rest]]),
        cost=data["c"][latent],
        constant=float(inverse[-1]["offset"]),
        curvatures=curvatures[squared],
        cones=cones,
        size=point.size,
    )
