"""The built-in Newton methods, for a separable loss and a power of the norm."""
