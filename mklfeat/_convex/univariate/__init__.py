"""Functions of one variable, known only by their values. Nothing here imports CVXPY."""
