"""Sections 4 and 5 of the paper: learning a measure, or a function in ``L^p``, from integrals."""
