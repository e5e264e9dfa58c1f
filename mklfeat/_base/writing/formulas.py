"""A formula and its arithmetic. Each operation builds the text, the LaTeX and the value together.

The only algebra is that of signs, zeros and ones, so that ``-A*(y, -a)`` reads as in a book.
"""

import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from fractions import Fraction
from typing import Any, NamedTuple, TypeAlias

import numpy as np

#: What each letter stands for. A name of the user's is under `(name, "named")`, so none can clash.
Values: TypeAlias = Mapping[Any, Any]
Operand: TypeAlias = "Formula | float"

#: A longer list shows its first two entries and its last.
_MOST_LISTED = 7
#: A sum is cut short only if it has more terms than anybody writes without a loop.
_MOST_TERMS = 12
#: A number that six digits cannot show is written as a fraction, with a denominator up to this.
_MOST_DENOMINATOR = 24


class Rank(IntEnum):
    """How tightly a formula holds together, and so where it needs parentheses."""

    SUM = 0
    SERIES = 1
    QUOTIENT = 2
    PRODUCT = 3
    POWER = 4
    WHOLE = 5


@dataclass(frozen=True, eq=False)
class Formula:
    """``compute`` gives its value. For a constraint, that is the amount by which it fails."""

    text: str
    latex: str
    compute: Callable[[Values], Any]
    rank: Rank = Rank.WHOLE
    #: What a reader must be told of the constants in it, such as ``delta = 0.5``.
    glossary: tuple["Formula", ...] = ()
    #: Its terms and their signs, if it is a sum or is negated.
    terms: tuple["Signed", ...] = ()

    def at_least(self, rank: Rank) -> "Formula":
        """Return it in parentheses, unless it holds together this tightly."""
        if self.rank >= rank:
            return self
        return built("({})", r"\left({}\right)", lambda value: value, self)

    def __neg__(self) -> "Formula":
        return added([Signed(-sign, term) for sign, term in signed(self)])

    def __add__(self, other: Operand) -> "Formula":
        return added([*signed(self), *signed(other)])

    def __radd__(self, other: float) -> "Formula":
        return number(other) + self

    def __sub__(self, other: Operand) -> "Formula":
        return self + -lifted(other)

    def __rsub__(self, other: float) -> "Formula":
        return number(other) - self

    def __mul__(self, other: Operand) -> "Formula":
        return product(self, other, operator.mul)

    def __rmul__(self, other: float) -> "Formula":
        return number(other) * self

    def __matmul__(self, other: "Formula") -> "Formula":
        return product(self, other, operator.matmul)

    def __truediv__(self, other: Operand) -> "Formula":
        (sign, top), (other_sign, bottom) = split_sign(self), split_sign(other)
        if bottom.text == "1":
            return added([Signed(sign * other_sign, top)])
        quotient = built(
            "{} / {}", r"\frac{{{}}}{{{}}}", np.divide, top, bottom, rank=Rank.QUOTIENT
        )
        text = f"{top.at_least(Rank.PRODUCT).text} / {bottom.at_least(Rank.POWER).text}"
        return added([Signed(sign * other_sign, replace(quotient, text=text))])

    def __rtruediv__(self, other: float) -> "Formula":
        return number(other) / self

    def __pow__(self, exponent: float) -> "Formula":
        if (power := number(exponent)).text in ("0", "1"):
            return self if power.text == "1" else power + 1
        if exponent == 1 / 2:
            return built("sqrt({})", r"\sqrt{{{}}}", np.sqrt, self)
        base = (split_sign(self).term if exponent % 2 == 0 else self).at_least(Rank.WHOLE)
        text = f"{base.text}^{power.at_least(Rank.WHOLE).text}"
        whole = built("", raised(base) + "{{{}}}", np.float_power, base, power, rank=Rank.POWER)
        return replace(whole, text=text)

    def __abs__(self) -> "Formula":
        return built("|{}|", r"\left|{}\right|", np.abs, split_sign(self).term)


class Signed(NamedTuple):
    """A term of a sum."""

    sign: int
    term: Formula


def built(
    text: str, latex: str, function: Callable[..., Any], *parts: Operand, rank: Rank = Rank.WHOLE
) -> Formula:
    """Fill two templates with some formulas, whose values go to ``function``."""
    inner = [lifted(part) for part in parts]

    def compute(values: Values) -> Any:
        return function(*(part.compute(values) for part in inner))

    return laid_out(text, latex, compute, *inner, rank=rank)


def laid_out(
    text: str,
    latex: str,
    compute: Callable[[Values], Any],
    *parts: Formula,
    rank: Rank = Rank.WHOLE,
) -> Formula:
    """Fill two templates, for a formula whose value is not just a function of its parts' values."""
    return Formula(
        text.format(*(part.text for part in parts)),
        latex.format(*(part.latex for part in parts)),
        compute,
        rank,
        glossary_of(parts),
    )


def glossary_of(parts: Sequence[Formula]) -> tuple[Formula, ...]:
    """Return the entries of several glossaries, each once."""
    return tuple({entry.text: entry for part in parts for entry in part.glossary}.values())


def lifted(operand: Operand) -> Formula:
    """Return a formula as it is, and a number as a formula."""
    return operand if isinstance(operand, Formula) else number(operand)


def number(value: float) -> Formula:
    """Return a number: to six digits, or as a simple fraction such as 4/3."""
    if value < 0:
        return -number(-value)
    text = latex = f"{abs(value):.6g}"
    rank = Rank.WHOLE
    if value == math.inf:
        latex = r"\infty"
    elif "e" in text:
        digits, decades = text.split("e")
        latex, rank = rf"{digits} \cdot 10^{{{int(decades)}}}", Rank.PRODUCT
    elif not math.isclose(float(text), value):
        fraction = Fraction(value).limit_denominator(_MOST_DENOMINATOR)
        if math.isclose(fraction, value):
            text, latex, rank = str(fraction), str(fraction), Rank.QUOTIENT
    return Formula(text, latex, lambda values: value, rank)


def signed(operand: Operand) -> tuple[Signed, ...]:
    """Return the terms of a sum, or else the formula as its own only term."""
    formula = lifted(operand)
    return formula.terms or (Signed(1, formula),)


def split_sign(operand: Operand) -> Signed:
    """Take the sign out of a single term. A longer sum keeps its own."""
    terms = signed(operand)
    return terms[0] if len(terms) == 1 else Signed(1, lifted(operand))


def added(terms: Sequence[Signed]) -> Formula:
    """Return a sum, without its zeros."""
    kept = [each for each in terms if each.term.text != "0"]
    if not kept:
        return number(0)
    if len(kept) == 1 and kept[0].sign > 0:
        return kept[0].term
    shown = [
        Signed(sign, term.at_least(Rank.SERIES))
        for sign, term in abridged(kept, _MORE_TERMS, _MOST_TERMS)
    ]
    joints = [" + " if sign > 0 else " - " for sign, _ in shown]
    joints[0] = "" if shown[0].sign > 0 else "-"
    return Formula(
        "".join(joint + term.text for joint, (_, term) in zip(joints, shown, strict=True)),
        "".join(joint + term.latex for joint, (_, term) in zip(joints, shown, strict=True)),
        lambda values: sum(sign * term.compute(values) for sign, term in kept),
        Rank.SUM,
        glossary_of([term for _, term in shown]),
        tuple(kept),
    )


def product(
    left: Operand, right: Operand, multiply: Callable[[Any, Any], Any], *, by_entry: bool = False
) -> Formula:
    """Write two factors side by side; with a sign between them, if arrays multiply ``by_entry``."""
    (sign, first), (other_sign, second) = split_sign(left), split_sign(right)
    if multiply is operator.mul:
        for factor, other in ((first, second), (second, first)):
            if factor.text in ("0", "1"):
                return added([Signed(sign * other_sign, other if factor.text == "1" else factor)])
        if second.text[0].isdigit() and second.rank > Rank.SUM:  # a number goes first
            first, second = second, first
    if multiply is operator.matmul:
        first, second = as_matrix_factor(first), as_matrix_factor(second)
    first = first.at_least(Rank.PRODUCT)
    second = second.at_least(Rank.SERIES)
    if by_entry:
        text, latex = "{} * {}", r"{} \odot {}"
    elif second.text[0].isdigit():
        text, latex = "{} * {}", r"{} \cdot {}"
    else:
        text, latex = "{} {}", r"{} \, {}"
    both = built(text, latex, multiply, first, second, rank=min(second.rank, Rank.PRODUCT))
    return added([Signed(sign * other_sign, both)])


def as_matrix_factor(formula: Formula) -> Formula:
    """Return it ready for a matrix product, which cannot be regrouped with one by entries."""
    return formula.at_least(Rank.POWER if " * " in formula.text else Rank.PRODUCT)


def raised(base: Formula) -> str:
    """Return the template that puts a superscript on a formula; on a letter, over its subscript."""
    is_letter = re.fullmatch(r"\\?[A-Za-z]+(_\{\w+\})?", base.latex)
    return "{}^" if is_letter else "{{{}}}^"


def abridged(items: Sequence[Any], dots: Any, most: int = _MOST_LISTED) -> list[Any]:
    """Return a list short enough to read, with ``dots`` in place of its middle."""
    return list(items) if len(items) <= most else [*items[: most // 3], dots, items[-1]]


DOTS = Formula("...", r"\dots", lambda values: math.nan)
_MORE_TERMS = Signed(1, DOTS)
