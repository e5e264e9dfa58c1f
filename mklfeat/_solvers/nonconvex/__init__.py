"""Global searches over convex solves, for a nonconvex penalty and for ``p < 1``."""
