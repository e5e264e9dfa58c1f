"""Everything that reads CVXPY's internals, for its versions 1.9 and 1.10."""

import cvxpy as cp
import numpy as np
from scipy import sparse

from mklfeat._convex import solving
from mklfeat._convex.cones import Cones
from mklfeat._convex.conic_form import ConicForm, squares_below
from mklfeat._convex.terms import Term


def conic_form(term: Term, argument: cp.Expression, *, squares: bool = True) -> ConicForm:
    """Return a scalar ``term`` as a function of the vector ``argument``.

    With ``squares``, a sum of squares in the cost stays one, which is better conditioned than
    its second-order cones.
    """
    # CVXPY replaces variables that have attributes, so follow a plain copy instead.
    point = cp.Variable(argument.size)
    problem = cp.Problem(cp.Minimize(term.cost), [point == argument, *term.constraints])
    options = {"ignore_dpp": True, "use_quad_obj": squares}
    data, _, inverse = solving.compiled(problem, "CLARABEL", options)
    n_rows, n_columns = data["A"].shape
    squared = squares_below(sparse.csr_array(data.get("P", (n_columns, n_columns))))
    if squared is None:
        return conic_form(term, argument, squares=False)

    matrix = sparse.csr_array(data["A"])
    matrix.eliminate_zeros()
    slots = data["param_prob"].var_id_to_col[point.id] + np.arange(point.size)
    ties = matrix[:, slots].tocsc()
    dims, n_squares = data["dims"], len(squared.curvatures)
    power = [*((alpha, 1 - alpha) for alpha in dims.p3d), *dims.pnd]
    cones = Cones(
        dims.zero + n_squares,
        dims.nonneg,
        tuple(dims.soc),
        tuple(dims.psd),
        dims.exp,
        tuple(tuple(map(float, exponents)) for exponents in power),
    )
    if ties.data.tolist() != [1.0] * point.size or cones.n_rows != n_rows + n_squares:
        raise NotImplementedError(f"CVXPY {cp.__version__} wrote a form that mklfeat cannot read.")

    rest = np.delete(np.arange(n_rows), ties.indices)
    stacked = sparse.vstack([matrix[ties.indices], squared.rows, matrix[rest]], format="csr")
    latent = np.delete(np.arange(n_columns), slots)
    return ConicForm(
        matrix=stacked[:, latent],
        limits=np.concatenate([data["b"][ties.indices], np.zeros(n_squares), data["b"][rest]]),
        cost=data["c"][latent],
        constant=float(inverse[-1]["offset"]),
        curvatures=squared.curvatures,
        cones=cones,
        size=point.size,
    )
