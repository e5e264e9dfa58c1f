"""From the exchange method's clusters to a few separated atoms, at the peaks of ``||Gamma||``."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial

import numpy as np
from scipy.linalg import eigh

from mklfeat._blocks import Blocks, Features
from mklfeat._certificate import Answer, Model, evaluate
from mklfeat._continuum import atoms
from mklfeat._continuum.atoms import Atom
from mklfeat._linalg import Vector, dot, magnitude, p_norm
from mklfeat._pools import Keys
from mklfeat._terms import FEASIBILITY


def simpler_answers(
    model: Model,
    blocks: Callable[[Keys], Blocks],
    image: Callable[[Vector, Atom], Vector],
    keys: Keys,
    answer: Answer,
    coefs: list[Vector],
) -> Iterator[tuple[Keys, Answer]]:
    """Yield answers with nearly the same fitted values: fewest atoms first, then by ``coefs``."""
    # Constraints and kinks sit at y itself, and a solver's miss would move the atoms.
    y = model.criterion.y
    met = np.abs(answer.fitted - y) <= FEASIBILITY * magnitude(y)
    target = np.where(met, y, answer.fitted) - answer.intercept
    images = [cache(partial(image, coef)) for coef in coefs]
    mixture = dict(zip(keys, answer.weights.tolist(), strict=True))
    # Sliding pins down an atom of one feature. For a Gram matrix it is dear, and seldom needed.
    slides = (True, False) if isinstance(model.blocks, Features) else (False, True)
    for merged in atoms.mergers(images[-1], mixture, p_norm(target, 2)):
        for coef, image_of in zip(coefs, images, strict=True):
            for slide in slides:
                trial = atoms.slid(image_of, merged, target) if slide else merged
                some = sorted(trial)
                weights = np.array([trial[atom] for atom in some])
                fewer = replace(model, blocks=blocks(some))
                for corrected in _corrections(fewer, weights, coef, target):
                    yield some, evaluate(fewer, weights, corrected, answer.intercept)


def _corrections(model: Model, weights: Vector, coef: Vector, target: Vector) -> Iterator[Vector]:
    """Yield ``c``, and then ever less damped solutions of ``K c = target`` near it.

    A smooth loss hardly feels what a merger does to the fitted values, but a kinked one does.
    """
    yield coef
    values, vectors = eigh(model.blocks.combine(weights), driver="evd", check_finite=False)
    residual = dot(vectors.T, target - model.blocks.apply(weights, coef)[0])
    for damping in (1e-3, 1e-6, 1e-9, 1e-12):
        yield coef + dot(vectors, residual * values / (values**2 + (damping * values[-1]) ** 2))
