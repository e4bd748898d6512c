"""Runs everything in docs/examples, in an empty folder that must stay empty."""

import runpy
import sys

import matplotlib.pyplot as plt
import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient

from tests.problems import ROOT

EXAMPLES = ROOT / "docs" / "examples"

# Something that each script must print, and the number of figures that it shows.
EXPECTED = {
    "cma_ask_tell.py": ("Training loss after: 0.4", 0),
    "logistic_neuron.py": ("loss 0.00355454", 1),
    "setosa_by_hand.py": ("probability 0.013387", 1),
    "sigmoid_layer.py": ("class 0, with 0.589228", 0),
    "spiral_boundary.py": ("Validation accuracy: 9", 1),
    "street_lights.py": ("0.000329267 1.50556e-05", 0),
    "titanic_search.py": ("candidate 715 has training loss 0.658277, test accuracy 78.2%", 1),
}


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a script, and returns the figures that it showed."""

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return shown

    shown = []
    plt.switch_backend("agg")
    monkeypatch.setattr(plt, "show", lambda: shown.append(plt.gcf().canvas.draw()))
    monkeypatch.chdir(tmp_path)
    yield run
    plt.close("all")


@pytest.mark.parametrize("name", sorted(path.name for path in EXAMPLES.glob("*.py")))
def test_script(run, name, tmp_path, capsys):
    text, figures = EXPECTED[name]
    assert len(run(name)) == figures
    assert text in capsys.readouterr().out
    assert not list(tmp_path.iterdir())


def tile_colours(picture, size=18):
    """The mean colour of each square, which a font's or a line's exact pixels hardly change."""
    rows, columns = (length // size for length in picture.shape[:2])
    whole = picture[: rows * size, : columns * size, :3]
    return whole.reshape(rows, size, columns, size, 3).mean(axis=(1, 3))


def test_the_picture_of_the_docs_can_be_made_again(run, tmp_path):
    run("spiral_boundary.py", "boundary.png")
    made, kept = (plt.imread(folder / "boundary.png") for folder in (tmp_path, ROOT / "docs"))
    assert made.shape[:2] == kept.shape[:2]
    difference = np.abs(tile_colours(made) - tile_colours(kept)).max(axis=-1)
    assert difference.max() < 0.1


def test_notebook(tmp_path_factory, monkeypatch):
    notebook = nbformat.read(EXAMPLES / "setosa_sliders.ipynb", as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    # Move the sliders to the answer, as a reader would, before the last cell scores it.
    move = "for slider, value in zip(_.children[0].children, [-2, -1.5, 5]): slider.value = value"
    notebook.cells.insert(-1, nbformat.v4.new_code_cell(move))
    folder = tmp_path_factory.mktemp("notebook")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path_factory.mktemp("ipython")))
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": folder}}).execute()

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    widget, printed, table = (output for output in outputs if output.get("name") != "stderr")
    assert "application/vnd.jupyter.widget-view+json" in widget.data
    assert printed.text == "Test accuracy: 100%\n"
    assert "probability" in table.data["text/plain"]
    assert not list(folder.iterdir())


def test_the_docs_list_every_example():
    page = (ROOT / "docs" / "examples.md").read_text()
    examples = [*EXAMPLES.glob("*.py"), *EXAMPLES.glob("*.ipynb")]
    assert [path.name for path in examples if f"(examples/{path.name})" not in page] == []
