"""The two modules that cells import from the host: `hermes_tools` and `hermes_scripts`.

`hermes_tools` holds no tools. Each lookup asks the host, which generates that one stub from the
current listing and config. So the module is never out of date, and costs the same with ten tools
or ten thousand.
"""

import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from hermes_kernel import errors
from hermes_kernel.calling import call
from hermes_kernel.channel import rpc
from hermes_kernel.execution import packages
from hermes_kernel.helpers import HELPERS
from hermes_kernel.namespaces import MissingTool, Tools, is_probe, look_up
from hermes_kernel.out_folder import out_folder
from hermes_kernel.values import Media

NAME = "hermes_tools"
_SCRIPTS_NAME = "hermes_scripts"
FIXED: dict[str, Any] = {
    "call": call,
    "tools": Tools(),
    "Media": Media,
    **{kind.__name__: kind for kind in errors.PUBLIC},
}


def install(layers: Sequence[str] = ()) -> None:
    """Make both modules importable. `layers` are the folders into which the host installs."""
    sys.meta_path.insert(0, _Importer())
    sys.meta_path.insert(0, _ScriptImporter(layers))


def _public_names() -> list[str]:
    return sorted({"OUT", *FIXED, *HELPERS, *rpc.host.request("names")})


def _attribute(name: str) -> Any:
    """Look a name up in `hermes_tools`. This is the module's `__getattr__`."""
    if name == "__all__":
        return _public_names()
    if name == "OUT":
        return out_folder()
    if is_probe(name):
        raise AttributeError(name)
    try:
        return look_up(name=name)
    except MissingTool as missing:
        # The host was asked first, because a function registered there replaces a helper.
        if name in HELPERS and missing.reason in ("unknown_tool", "config_invalid"):
            return HELPERS[name]
        raise
    except errors.ToolUnavailable as error:
        raise _Unreachable(str(error), error.tool) from None


class _Unreachable(errors.ToolUnavailable, AttributeError):
    """A lookup could not reach the host. It is an AttributeError, so that `hasattr` works."""


class _Importer(MetaPathFinder, Loader):
    """Creates the module, and explains a failed `from hermes_tools import name`.

    Python drops the text of a module's AttributeError on such an import. For a package, though, it
    next tries the name as a submodule, and lets an ImportError from that through.
    """

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        package, _, name = fullname.partition(".")
        if package != NAME:
            return None
        if not name:
            return ModuleSpec(NAME, self, is_package=True)
        try:
            _attribute(name)
        except AttributeError as error:
            raise ImportError(f"Cannot import {name!r}. {error}", name=NAME) from None
        return None

    def exec_module(self, module: ModuleType) -> None:
        module.__doc__ = "The host's tools as functions. `dir(hermes_tools)` lists them."
        vars(module).update(FIXED, __getattr__=_attribute, __dir__=_public_names)


class _ScriptImporter(MetaPathFinder, Loader):
    """Imports the saved scripts as modules of `hermes_scripts`. The host sends their source."""

    def __init__(self, layers: Sequence[str]) -> None:
        self._layers = layers

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        package, _, name = fullname.partition(".")
        if package != _SCRIPTS_NAME:
            return None
        if not name:
            return ModuleSpec(_SCRIPTS_NAME, self, is_package=True)
        try:
            found = rpc.host.request("script", name=name)
        except errors.ToolError as error:
            # Python would replace the text of a ModuleNotFoundError.
            raise ImportError(str(error), name=_SCRIPTS_NAME) from None
        if found["installed"]:
            packages.activate(self._layers)
            print(found["installed"], file=sys.stderr)
        return ModuleSpec(fullname, self, origin=found["path"], loader_state=found["source"])

    def exec_module(self, module: ModuleType) -> None:
        from hermes_kernel.execution.programs import remember_source

        if (spec := module.__spec__) is not None and spec.origin is not None:
            module.__file__ = spec.origin
            remember_source(spec.loader_state, spec.origin)
            exec(compile(spec.loader_state, spec.origin, "exec", dont_inherit=True), vars(module))
