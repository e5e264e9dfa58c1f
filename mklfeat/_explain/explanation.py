"""The result of ``explain``."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mklfeat._base.display import hiding_private_fields
from mklfeat._base.writing.formulas import Formula
from mklfeat._base.writing.symbols import words

_WIDTH = 88  # of prose, which TeX does not break inside a formula


class Line(NamedTuple):
    """A formula, after a word such as "where"."""

    label: str
    formula: Formula


class Section(NamedTuple):
    """A heading, and the lines under it."""

    heading: str
    lines: Sequence[Line]


def prose(text: str) -> list[Line]:
    """Return a sentence as lines that fit."""
    return [Line("", words(line)) for line in textwrap.wrap(words(text).text, _WIDTH)]


@hiding_private_fields
@dataclass(frozen=True, repr=False)
class Explanation:
    """A problem in formulas. It prints as plain text, and Jupyter typesets it.

    ``explain`` returns one.

    Attributes
    ----------
    latex : str
        One displayed formula for each section, to paste into a slide. It needs ``amsmath``.
    """

    latex: str
    _text: str
    _blocks: tuple[str, ...]

    @classmethod
    def _of(cls, title: str, sections: Sequence[Section]) -> "Explanation":
        """Lay out the sections, both ways."""
        heading = prose(title)
        blocks = (_aligned("", heading), *(_aligned(*section) for section in sections))
        text = ["\n".join(line.formula.text for line in heading), *map(_as_text, sections)]
        return cls("\n".join(f"\\[\n{block}\n\\]" for block in blocks), "\n\n".join(text), blocks)

    def __repr__(self) -> str:
        return self._text

    def _repr_latex_(self) -> str:
        return "\n\n".join(f"$${block}$$" for block in self._blocks)


def _as_text(section: Section) -> str:
    width = max(len(line.label) for line in section.lines)
    rows = [f"{line.label:>{width}} {line.formula.text}" for line in section.lines]
    return "\n".join([section.heading, *(f" {' ' * bool(width)}{row}" for row in rows)])


def _aligned(heading: str, lines: Sequence[Line]) -> str:
    rows = [rf"& \textbf{{{heading}}}"] * bool(heading)
    for label, formula in lines:
        rows.append(
            rf"& \quad \text{{{label} }} \; {formula.latex}" if label else f"& {formula.latex}"
        )
    return "\\begin{aligned}\n" + " \\\\\n".join(rows) + "\n\\end{aligned}"
