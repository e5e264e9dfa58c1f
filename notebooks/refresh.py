"""Run the lessons again and store their outputs: python notebooks/refresh.py [NOTEBOOK ...]"""

import os
import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient


def main() -> None:
    os.environ.pop("MPLBACKEND", None)  # it would keep the figures out of the notebook
    for path in sys.argv[1:] or sorted(Path(__file__).parent.glob("*.ipynb")):
        notebook = nbformat.read(path, as_version=4)
        NotebookClient(notebook, record_timing=False, coalesce_streams=True).execute()
        notebook.metadata.language_info = {"name": "python"}
        nbformat.write(notebook, path)


if __name__ == "__main__":
    main()
