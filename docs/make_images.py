"""Redraw the pictures in docs/images: python docs/make_images.py"""

import re
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from matplotlib import pyplot

HERE = Path(__file__).resolve().parent
#: In docs/plots.md, each picture follows the code that draws it.
PAIR = re.compile(r"```python\n(.*?)```\s*(?:!\[[^\]]*\]\((images/[^)]+)\))?", re.DOTALL)


def main() -> None:
    pyplot.switch_backend("Agg")
    namespace: dict[str, object] = {}
    example = PAIR.findall((HERE.parent / "README.md").read_text(encoding="utf-8"))[0][0]
    pairs = PAIR.findall((HERE / "plots.md").read_text(encoding="utf-8"))
    for code, image in [(f"{example}mf.plot.simplex(problem)", "images/readme.png"), *pairs]:
        exec(code, namespace)
        if image:
            pyplot.savefig(HERE / image, dpi=80, metadata={"Software": None})
        pyplot.close("all")


if __name__ == "__main__":
    with TemporaryDirectory() as scratch, chdir(scratch):
        main()
