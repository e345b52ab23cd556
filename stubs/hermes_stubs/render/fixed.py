"""The names that `hermes_tools` has whatever the tools are.

`render/templates/fixed.pyi` declares them. The host reads that file and passes in its text.
"""

import ast
import re
from dataclasses import dataclass
from functools import cache

NAMES = (
    *("call", "tools", "OUT", "Media", "ToolError", "ToolFailed", "ToolUnavailable"),
    *("InvalidArguments", "ToolDenied", "BudgetExceeded"),
)
"""The names that no tool may replace."""

HELPERS = (
    *("artifact", "budget", "connect", "describe", "emit", "get_history", "json_parse"),
    *("last_results", "list_scripts", "log", "patch", "read_file", "retry", "search_files"),
    *("search_tools", "shell_quote", "terminal", "variables", "write_file"),
)
"""The functions that a tool registered on the host may replace."""


@dataclass(frozen=True)
class Helper:
    """The declaration of one of the `HELPERS`."""

    typed_signature: str
    """Its parameters and result, as the `.pyi` file spells them."""
    help: str

    @property
    def signature(self) -> str:
        """The signature for a reader, without the private names of the `.pyi` file."""
        text = self.typed_signature.replace("_Path", "str | PathLike[str]")
        return re.sub(r"\b_(typing\.)?", "", text)


def declarations(template: str) -> str:
    """Return the part of `fixed.pyi` between its opening comment and its helpers."""
    return template.partition("\n\n")[2].partition("\n# HELPERS")[0]


@cache
def helpers(template: str) -> dict[str, Helper]:
    """Return the helpers that the text of `fixed.pyi` declares, by name."""
    return {
        node.name: Helper(_signature(node), ast.get_docstring(node) or "")
        for node in ast.parse(template).body
        if isinstance(node, ast.FunctionDef) and node.name in HELPERS
    }


def _signature(function: ast.FunctionDef) -> str:
    assert function.returns is not None
    parameters = ast.unparse(function.args).replace("=", " = ")
    return f"({parameters}) -> {ast.unparse(function.returns)}"
