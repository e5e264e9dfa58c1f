"""The blocks of a ``FunctionalProblem``: each ``theta`` has the one feature ``Phi(theta)``."""

from mklfeat._base.writing.formulas import built
from mklfeat._base.writing.notation import BLOCK, C
from mklfeat._base.writing.symbols import phrase, sentence, symbol, transposed
from mklfeat._problems.explaining import ANY_KERNEL, GRAM, THETA, Space

_OMEGA, _PHI = symbol("omega"), symbol("Phi")


def space_of_functionals(*, is_measure: bool, n_pieces: int) -> Space:
    """Return the space of measures, which are sums over atoms, or of functions of ``theta``."""
    index = BLOCK if is_measure else ANY_KERNEL
    mass, feature, anywhere = index.of(_OMEGA), index.of(_PHI), ANY_KERNEL.of(_PHI)
    outer = built("{0} {0}'", r"{0} {0}^{{\top}}", lambda value: None, anywhere)
    glossary = [
        phrase(anywhere, ": the m numbers that the argument phi gives at a point of the box"),
        phrase(ANY_KERNEL.of(GRAM), " = ", outer),
    ]
    if is_measure:
        glossary.append(sentence("`r` counts the measure's atoms `theta_r`, of mass `omega_r`"))
        glossary.append(sentence("`Phi_r` and `G_r` are taken at `theta_r`"))
    else:
        glossary.append(phrase(symbol("nu"), ": the measure on the box, with the given density"))
        glossary.append(sentence("A solution's dual_coef is `c`, times `s` to the power `p` - 2."))
    if n_pieces > 1:
        glossary.append(
            sentence(f"Breakpoints cut the box into {n_pieces:,} pieces, on which phi is smooth")
        )
    places = (THETA,) if is_measure else ()
    return Space(
        index, _OMEGA, places, mass * feature, abs(mass), transposed(feature, C), ANY_KERNEL,
        tuple(glossary),
    )  # fmt: skip
