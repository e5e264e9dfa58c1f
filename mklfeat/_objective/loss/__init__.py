"""The parts of a total loss that know the ``Loss`` itself: its forms, and hints for solvers."""
