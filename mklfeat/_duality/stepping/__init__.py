"""The step from an answer that meets its constraints to a tolerance, to one that meets them."""
