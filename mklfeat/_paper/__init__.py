"""The claims of Micchelli and Pontil's paper, each computed by two routes.

Unless a claim says otherwise, the loss is ``||y - z||^2``, ``B(t) = t``, ``p = 1`` and ``mu = 1``.
"Root" is ``B(t) = sqrt(t)``, and the path data are those of ``data.PATH``.
"""

import re

from mklfeat._base.errors import InputError
from mklfeat._paper import (
    exact,
    exponents,
    extensions,
    nonconvex,
    section2,
    section3,
    section4,
    section5,
    section6,
    section7,
)
from mklfeat._paper.claims import Claim
from mklfeat._paper.results import Results

CLAIMS = tuple(
    value
    for module in (
        section2,
        section3,
        exponents,
        nonconvex,
        section4,
        section5,
        section6,
        section7,
        extensions,
        exact,
    )
    for value in vars(module).values()
    if isinstance(value, Claim)
)

_ABBREVIATIONS = {"thm": "theorem", "eqn": "equation", "§": "section"}


def _words(name: str) -> list[str]:
    words = re.findall(r"§|[a-z]+|\d+(?:\.\d+)?|[<>]", name.lower())
    return [_ABBREVIATIONS.get(word, word) for word in words]


def _keywords(claim: Claim) -> list[str]:
    """Return the words of a claim's name, its equations, and the section that they number."""
    sections = [f"section {number}" for number in re.findall(r"(\d+)\.\d", claim.name)]
    equations = [f"equation {number}" for number in claim.equations.split()]
    return _words(" ".join([claim.name, *sections, *equations]))


def _fits(typed: str, word: str) -> bool:
    return word == typed or (len(typed) > 1 and typed.isalpha() and word.startswith(typed))


def select(name: str) -> list[Claim]:
    """Return the claim of this name, or else all that match each of its words."""
    typed = _words(name) if isinstance(name, str) else []
    found = [
        claim
        for claim in CLAIMS
        if typed and all(any(_fits(t, word) for word in _keywords(claim)) for t in typed)
    ]
    if not found:
        names = "\n".join(f"  {claim.name}" for claim in CLAIMS)
        raise InputError(
            f"claim must name a claim of the paper; got {name!r}. Choose from:\n{names}"
        )
    whole = [
        claim
        for claim in found
        if len(words := _words(claim.name)) == len(typed) and all(map(_fits, typed, words))
    ]
    return whole or found


def run(claim: str | None = None) -> Results:
    """Check every claim, or the one named, such as ``"Theorem 2.1"`` or ``"thm 2.1"``."""
    chosen = CLAIMS if claim is None else select(claim)
    return Results(tuple(each.judge() for each in chosen), detailed=claim is not None)
