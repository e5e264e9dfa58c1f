"""``verify``: both sides solved apart, the paper's claims checked, and a verdict."""
