"""Users' CVXPY functions: tracing them, their values and their conjugates."""
