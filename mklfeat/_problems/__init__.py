"""``Problem``, ``FunctionalProblem`` and what can be asked of them."""
