"""Seeded hard problems, whose every bound, status and verdict is checked at 400 bits.

``kinds`` lists what a problem is drawn from, and ``routes`` how it is solved; to extend the
campaign, add a line to one of their tables. ``cases`` draws a problem, ``judge`` puts its answers
to the ``oracle``, and ``__main__`` keeps the tally. ``tables`` draws built-in kernels on columns in
their own units, and ``known`` problems whose optimum has a closed form.
"""
