"""Users' CVXPY functions as trees: tracing them, evaluating them, and reading off their form."""
