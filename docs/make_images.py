"""Redraw the pictures in docs/images: python docs/make_images.py"""

import json
import re
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from matplotlib import pyplot

HERE = Path(__file__).resolve().parent
#: In docs/plots.md, each picture follows the code that draws it.
PAIR = re.compile(r"```python\n(.*?)```\s*(?:!\[[^\]]*\]\((images/[^)]+)\))?", re.DOTALL)


def first_figure(lesson: str) -> str:
    """Return the code of a lesson's first cell, which draws its first figure."""
    cells = json.loads((HERE.parent / "notebooks" / lesson).read_text(encoding="utf-8"))["cells"]
    first = next(cell for cell in cells if cell["cell_type"] == "code")
    return "".join(first["source"]).removesuffix("plt.show()")


def main() -> None:
    pyplot.switch_backend("Agg")
    namespace: dict[str, object] = {}
    example = PAIR.findall((HERE.parent / "README.md").read_text(encoding="utf-8"))[0][0]
    pairs = PAIR.findall((HERE / "plots.md").read_text(encoding="utf-8"))
    readme = (f"{example}mf.plot.simplex(problem)", "images/readme.png")
    sets = (first_figure("7-sets-of-kernels.ipynb"), "images/sets.png")
    for code, image in [readme, *pairs, sets]:
        exec(code, namespace)
        if image:
            pyplot.savefig(HERE / image, dpi=80, metadata={"Software": None})
        pyplot.close("all")


if __name__ == "__main__":
    with TemporaryDirectory() as scratch, chdir(scratch):
        main()
