"""Store fresh outputs in lessons and their solutions: python notebooks/refresh.py [LESSON ...]"""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbformat import NotebookNode

FOLDER = Path(__file__).parent
LESSONS = sorted(FOLDER.glob("*.ipynb"))
#: A notebook of solutions opens with its title, and a cell that runs its lesson.
PREAMBLE = 2


def solutions_of(lesson: Path) -> Path:
    return lesson.parent / "solutions" / lesson.name


def read(path: Path) -> NotebookNode:
    return nbformat.read(path, as_version=4)


def execute(cells: Sequence[NotebookNode], folder: Path) -> None:
    """Run the cells in one new kernel, and give them their outputs."""
    notebook = nbformat.v4.new_notebook()
    notebook.cells = list(cells)
    # MPLBACKEND would keep the figures out of the notebook.
    variables = {name: value for name, value in os.environ.items() if name != "MPLBACKEND"}
    client = NotebookClient(notebook, record_timing=False, coalesce_streams=True)
    client.execute(cwd=folder, env=variables)


def main() -> None:
    for path in [Path(name) for name in sys.argv[1:]] or LESSONS:
        lesson, solutions = read(path), read(solutions_of(path))
        execute([*lesson.cells, *solutions.cells[PREAMBLE:]], path.parent)
        nbformat.write(lesson, path)
        nbformat.write(solutions, solutions_of(path))


if __name__ == "__main__":
    main()
