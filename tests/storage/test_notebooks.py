"""Reading a notebook's code, for `run` and for the pytest plugin alike."""

import json

import pytest

from hermes_host import HostError
from hermes_host.storage.notebooks import CodeCell, read_notebook

OLD_CELL = {"cell_type": "code", "input": ["a\n", "b"], "language": "python", "outputs": []}


@pytest.mark.parametrize(
    "notebook",
    [
        {"cells": [{"cell_type": "code", "source": ["a\n", "b"]}]},
        {"cells": [{"cell_type": "code", "source": "a\nb", "metadata": None}], "nbformat": 4},
        {"nbformat": 3, "metadata": {}, "worksheets": [{"cells": [OLD_CELL], "metadata": {}}]},
    ],
)
def test_a_bare_notebook_and_an_old_one_are_read(notebook):
    assert read_notebook(json.dumps(notebook), "n").cells == [CodeCell(1, "a\nb", False)]


@pytest.mark.parametrize("text", ["", "{", "[]", "{}", "7", '{"cells": [{}]}', '{"cells": 1}'])
def test_what_is_no_notebook_is_named(text):
    with pytest.raises(HostError, match=r"n\.ipynb.*Jupyter"):
        read_notebook(text, "n.ipynb")
