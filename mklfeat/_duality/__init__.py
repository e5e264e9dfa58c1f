"""Instances, primal and dual points, and certificates. Nothing here trusts a solver."""
