"""CVXPY itself: reading its internals, and running its compiler and its solvers."""
