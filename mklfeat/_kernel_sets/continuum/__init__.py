"""Compact sets of kernels: searching them, and moving atoms within them."""
