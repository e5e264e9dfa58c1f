"""Every lesson runs, and is stored in a form that reads well."""

import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

FOLDER = Path(__file__).parent.parent / "notebooks"
LESSONS = sorted(FOLDER.glob("*.ipynb"))
each_lesson = pytest.mark.parametrize("path", LESSONS, ids=lambda path: path.stem)


def kinds_of_output(notebook):
    """Return what each cell shows: a stream's name, or the richest type of a display."""
    return [
        [output.get("name") or min(output.get("data", ["error"])) for output in cell.outputs]
        for cell in notebook.cells
        if cell.cell_type == "code"
    ]


def test_the_course_lists_every_lesson():
    listed = re.findall(r"\((\S+\.ipynb)\)", (FOLDER / "README.md").read_text(encoding="utf-8"))
    assert listed == [path.name for path in LESSONS]
    assert len(listed) >= 6


@each_lesson
def test_a_lesson_runs_and_shows_what_is_stored(path, tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND")
    stored, fresh = (nbformat.read(path, as_version=4) for _ in range(2))
    NotebookClient(fresh, coalesce_streams=True).execute(cwd=tmp_path)

    # A slow machine may report that matplotlib is building its font cache, in the first cell.
    assert kinds_of_output(fresh)[1:] == kinds_of_output(stored)[1:]


@each_lesson
def test_a_lesson_is_stored_with_pictures_and_no_warnings(path):
    notebook = nbformat.read(path, as_version=4)
    kinds = {kind for cell in kinds_of_output(notebook) for kind in cell}
    assert {"image/png"} <= kinds <= {"image/png", "text/html", "stdout"}
    assert re.search("## Exercise.*### Answer", str([cell.source for cell in notebook.cells]))
    assert path.stat().st_size < 400_000
