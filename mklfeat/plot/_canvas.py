"""What the pictures share: their axes, their argument checks, and labels that stay text."""

from collections import Counter
from collections.abc import Sequence
from types import UnionType
from typing import Any, TypeVar

from matplotlib.artist import Artist
from matplotlib.axes import Axes

from mklfeat._base.display import printable
from mklfeat._base.errors import InputError

#: Text properties that keep mathtext and TeX away from a user's words.
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
#: Curves that get a colour and a name of their own.
MOST_CURVES = 8
MARK = "#d62728"

View = TypeVar("View")


def axes(ax: Axes | None, size: tuple[float, float] = (6.4, 4.0)) -> Axes:
    """Return the user's axes, or those of a new figure."""
    if ax is None:
        from matplotlib import pyplot  # here, as only a new figure needs a backend

        return pyplot.subplots(figsize=size, layout="constrained")[1]
    if not isinstance(ax, Axes):
        raise InputError(f"ax must be one matplotlib Axes, or None; got {type(ax).__name__}.")
    return ax


def require(name: str, value: object, kind: type | UnionType, wanted: str) -> None:
    """Refuse an argument of the wrong type, before a figure is opened."""
    if not isinstance(value, kind):
        raise InputError(f"{name} must be {wanted}; got {type(value).__name__}.")


def chosen(show: object, views: dict[str, View]) -> View:
    """Return the view that a user names, or refuse, before a figure is opened."""
    if not (isinstance(show, str) and show in views):
        raise InputError(f"show must be one of {', '.join(map(repr, views))}; got {show!r}.")
    return views[show]


def shortened(name: str, width: int = 42) -> str:
    """Cut the middle from a long name: its start says which kernel, its end which columns."""
    text, half = printable(name), width // 2
    return text if len(text) <= width else f"{text[: half - 1]}…{text[-half:]}"


def labels(names: Sequence[str], shown: Sequence[int]) -> list[str]:
    """Return short names for some kernels, with their positions where two would look alike."""
    short = [shortened(names[r]) for r in shown]
    counts = Counter(short)
    return [
        f"{text} [{r}]" if counts[text] > 1 else text for r, text in zip(shown, short, strict=True)
    ]


def colours(shown: Sequence[int]) -> list[str]:
    """Colour kernels by their place in the list, so that pictures agree, unless two would clash."""
    distinct = len({r % 10 for r in shown}) == len(shown)
    return [f"C{r % 10}" for r in (shown if distinct else range(len(shown)))]


def legend(ax: Axes, handles: Sequence[Artist], texts: Sequence[str]) -> None:
    """Put a legend to the right of the axes, where it hides nothing."""
    # The texts go in afterwards, because matplotlib drops a label that starts with an underscore.
    box = ax.legend(
        handles, ["."] * len(texts), loc="upper left", bbox_to_anchor=(1.01, 1),
        borderaxespad=0, frameon=False, fontsize="small",
    )  # fmt: skip
    for entry, text in zip(box.get_texts(), texts, strict=True):
        entry.set(text=text, **PLAIN)


def name_rows(ax: Axes, texts: Sequence[str]) -> None:
    """Label the rows 0, 1, ... of a chart, from the top down."""
    ax.set_yticks(range(len(texts)), texts, fontsize="small", **PLAIN)
    ax.set_ylim(len(texts) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)


def say_zero(ax: Axes) -> Axes:
    """Fill the axes of a solution that has nothing to draw."""
    ax.text(0.5, 0.5, "w = 0: no kernel is used", ha="center", va="center", transform=ax.transAxes)
    ax.set(xticks=[], yticks=[])
    return ax
