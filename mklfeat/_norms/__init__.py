"""What goes with a norm over the blocks (section 3), whose own proofs are in ``_bounds/norms``.

There is one module to a role, and each has an entry for every kind of norm: the kernel ``weights``
that go with an answer, the ``forms`` in CVXPY, and the ``words`` for reports. A user's set of
weights needs conic proofs, so that norm is here too, in ``weight_set``.
"""
