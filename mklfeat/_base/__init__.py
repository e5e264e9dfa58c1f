"""Errors, checks, arrays and display. Nothing here knows of kernels or losses."""
