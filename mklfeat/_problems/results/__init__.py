"""What users get back: solutions, reports and paths."""
