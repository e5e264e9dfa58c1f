"""Solving through CVXPY: the attempts, and the units that they are made in."""
