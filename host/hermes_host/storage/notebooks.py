"""Reads the code of a notebook file, with the tags that say how to run it."""

import json
from dataclasses import dataclass

from hermes_host.errors import HostError


@dataclass(frozen=True)
class CodeCell:
    number: int
    """The position among all of the notebook's cells, counted from 1."""
    source: str
    may_raise: bool

    def is_expected(self, status: str, error_kind: str | None) -> bool:
        """Whether the notebook may go on after this cell has ended in this way."""
        return status == "success" or (self.may_raise and error_kind in ("exception", "check"))


@dataclass(frozen=True)
class Notebook:
    language: str
    cells: list[CodeCell]
    """The code cells to run, which leaves out empty and skipped ones."""


def read_notebook(text: str, name: str) -> Notebook:
    """Parse a notebook's JSON. `name` is for the message. Raises HostError."""
    try:
        notebook = json.loads(text)
        # nbformat reads only the older formats here. In format 4 it would refuse a notebook that a
        # script wrote with nothing but `cells`.
        if "cells" not in notebook:
            import nbformat  # It is slow to import.

            notebook = nbformat.convert(nbformat.reader.reads(text), 4)  # type: ignore[no-untyped-call]
        cells = []
        for number, cell in enumerate(notebook["cells"], 1):
            tags = (cell.get("metadata") or {}).get("tags") or []
            source = "".join(cell["source"]) if cell["cell_type"] == "code" else ""
            if source.strip() and "skip-execution" not in tags:
                cells.append(CodeCell(number, source, "raises-exception" in tags))
        kernelspec = (notebook.get("metadata") or {}).get("kernelspec") or {}
        return Notebook(str(kernelspec.get("language", "python")), cells)
    # JSON of another shape causes many kinds of exception, in nbformat too.
    except Exception as error:
        why = f"{type(error).__name__}: {error}"[:200]
        raise HostError(f"{name} is not a notebook ({why}). Save it again in Jupyter.") from None
