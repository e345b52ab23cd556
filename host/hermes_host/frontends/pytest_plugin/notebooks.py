"""Collects a notebook as one test. The test is a function, so fixtures and markers apply to it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest


class NotebookFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        from hermes_host.errors import HostError
        from hermes_host.storage.notebooks import read_notebook

        try:
            found = read_notebook(self.path.read_text("utf-8-sig"), str(self.path))
        except HostError as error:
            raise self.CollectError(str(error)) from None
        except (OSError, ValueError) as error:
            raise self.CollectError(f"{self.path} is not a notebook: {error}") from None

        def notebook(_hermes_state: Any, hermes_session: Any) -> None:
            if found.language.lower() != "python":
                pytest.skip(f"its language is {found.language}")
            _hermes_state.settings.read_as_for_a_notebook()
            for cell in found.cells:
                result = hermes_session.execute(cell.source, label=f"notebook cell {cell.number}")
                if not cell.is_expected(result.status, result.error_kind):
                    why = result.error or result.status
                    pytest.fail(f"Cell {cell.number} of the notebook failed:\n{why}", pytrace=False)

        yield NotebookTest.from_parent(self, name="notebook", callobj=notebook)


class NotebookTest(pytest.Function):
    @property
    def hermes_workspace(self) -> Path:
        """The notebook's folder, so that its cells find the files beside it, as in Jupyter."""
        return self.path.parent

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.path.name
