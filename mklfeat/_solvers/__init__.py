"""Solvers return proposals. The certificate, not the solver, says how good they are."""
