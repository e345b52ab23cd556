"""Lets cells import the project under test, and adds the code that they run to its coverage."""

import json
import os
import pwd
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import pytest

from hermes_host.config.models import Config
from hermes_kernel.execution.under_test import VARIABLE

_NOTHING_RAN = ("no-data-collected", "module-not-imported")


class Project:
    """The project under test, for the kernels of one test."""

    def __init__(self, config: pytest.Config, folder: Path) -> None:
        """`folder` is the test's temporary folder, where its kernels write coverage data."""
        self._data = folder / "coverage"
        root = config.rootpath
        # Without a pytest config file, the root is merely where pytest was started. It then counts
        # as a project only if it does not contain the home folder.
        is_home = False
        with suppress(KeyError):  # $HOME is not used, because tests often change it.
            is_home = Path(pwd.getpwuid(os.getuid()).pw_dir).is_relative_to(root)
        is_project = config.getini("hermes_import_project") and bool(config.inipath or not is_home)
        self._root = root if is_project else None
        entries = (Path(entry).absolute() for entry in sys.path)
        own = [e for e in entries if e.is_relative_to(root) and "site-packages" not in e.parts]
        own = [entry for entry in own if not entry.is_relative_to(sys.base_prefix)]
        self._path = list(map(str, dict.fromkeys([*own, root]))) if is_project else []
        module = sys.modules.get("coverage")
        self._measurement: Any = module and module.Coverage.current()
        if self._measurement is not None:
            self._data.mkdir()

    def added_to(self, config: Config) -> Config:
        """Return a copy of the config in which local kernels can import and measure the project."""
        settings, sandbox = config.code_execution, config.code_execution.sandbox
        if settings.launcher.type != "local":
            return config
        is_measured = self._measurement is not None
        paths = {
            "read": (*sandbox.read, *filter(None, [self._root])),
            "write": (*sandbox.write, *([self._data] if is_measured else [])),
        }
        for_kernel = {"path": self._path, "coverage": self._options() if is_measured else None}
        changes = {"sandbox": sandbox.model_copy(update=paths)}
        settings = settings.model_copy(
            update={**changes, "env": settings.env | {VARIABLE: json.dumps(for_kernel)}}
        )
        return config.model_copy(update={"code_execution": settings})

    def add_coverage(self) -> None:
        """Merge the kernels' coverage into pytest's. Call this once the kernels have ended."""
        if self._measurement is not None:
            from coverage import CoverageData

            is_relative = self._measurement.get_option("run:relative_files")
            for path in self._data.iterdir():
                data = CoverageData(str(path))
                data.read()
                if data.measured_files():
                    # The kernels ran the code, so coverage should not warn that pytest's own
                    # process ran none of it.
                    quiet = {*self._measurement.get_option("run:disable_warnings"), *_NOTHING_RAN}
                    self._measurement.set_option("run:disable_warnings", sorted(quiet))
                    own = self._measurement.get_data()
                    own.update(data, os.path.relpath if is_relative else None)
                data.close()

    def _options(self) -> dict[str, Any]:
        """Return the coverage options for a kernel, which measure the same files as pytest's do.

        Paths are made absolute, because a cell has another working folder.
        """

        def absolute(key: str) -> list[str]:
            found = self._measurement.get_option(f"run:{key}") or []
            is_pattern = key in ("include", "omit")
            return [
                os.path.abspath(each)
                if each[0] != "*" and (is_pattern or os.path.isdir(each))
                else each
                for each in found
            ]

        sources = [*absolute("source"), *absolute("source_pkgs"), *absolute("source_dirs")]
        options = {
            "data_file": str(self._data / "cells"),
            "branch": self._measurement.get_option("run:branch"),
            "omit": absolute("omit"),
        }
        if sources:
            return options | {"source": sources}
        return options | {"include": absolute("include") or [f"{os.getcwd()}/*"]}
