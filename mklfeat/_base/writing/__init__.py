"""Mathematics that is written once, and gives its text, its LaTeX and its value."""
