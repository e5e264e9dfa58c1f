"""Solvers return candidates. The certificate, not the solver, says how good they are."""
