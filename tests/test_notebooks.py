"""Each notebook runs, and is stored ready to read."""

import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def figures(notebook):
    return sum("image/png" in output.get("data", {}) for output in outputs(notebook))


@each_notebook
def test_it_runs_and_draws_its_figures_without_warnings(path, tmp_path):
    notebook = nbformat.read(path, 4)
    stored = figures(notebook)
    NotebookClient(notebook, timeout=300).execute(cwd=tmp_path)
    assert figures(notebook) == stored > 0
    assert [output.text for output in outputs(notebook) if "AdmbayesWarning" in output.get("text", "")] == []


@each_notebook
def test_it_is_stored_with_a_question_an_answer_and_clean_outputs(path):
    notebook = nbformat.read(path, 4)
    assert notebook.cells[0].source.splitlines()[0].endswith("?")
    assert notebook.cells[-1].source.startswith("## Answer")
    assert all(cell.execution_count for cell in notebook.cells if cell.cell_type == "code")
    for output in outputs(notebook):
        assert output.output_type != "error" and output.get("name") != "stderr"
        text = output.get("text") or output.get("data", {}).get("text/plain", "")
        assert not re.search(r"(?<!\S)/\w+/\w+| at 0x", text)
