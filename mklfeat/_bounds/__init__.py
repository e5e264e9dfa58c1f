"""What proves a bound on the objective, in NumPy alone. Each part takes the functions it needs."""
