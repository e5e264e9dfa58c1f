"""Conic duality for any DCP function: its conjugate, and proofs from a solver's multipliers."""
