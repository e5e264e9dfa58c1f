"""Admitting a user's loss to a problem, and ``check_loss``."""
