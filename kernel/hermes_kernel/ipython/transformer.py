"""Turns a cell into Python, leaving its string literals as they were written.

IPython cleans up every cell as if it had been pasted from a session: it strips prompts and blanks
lines of spaces, inside strings too. Here only a cell that needs it gets that.
"""

import ast
import io
import re
import warnings
from typing import Any

from IPython.core import inputtransformer2 as stock

_PROMPTS = (stock.classic_prompt, stock.ipython_prompt)
_PROMPT = re.compile(r"\s*(>>>|\.{3,}:)|.{0,6}In \[\d+\]: ")


class Transformer(stock.TransformerManager):
    """IPython's transformer, which skips the clean-up steps that a cell does not need."""

    def transform_cell(self, cell: str) -> str:
        # Not `splitlines`, which also breaks at characters that a string may hold, such as U+2028.
        lines = io.StringIO(cell if cell.endswith("\n") else f"{cell}\n", newline="").readlines()
        code = [line for line in lines if line.strip() and not line.lstrip().startswith("#")]
        needless: list[Any] = []
        if not (code and code[0][0] in " \t"):
            needless.append(stock.leading_indent)
        # `In [1]: x` is valid Python, so a prompt on the first line settles it.
        if not (code and _PROMPT.match(code[0])):
            as_written = self._transform(lines, [*needless, *_PROMPTS])
            if not any(map(_PROMPT.match, lines)) or _is_python(as_written):
                return as_written
        return self._transform(lines, needless)

    def _transform(self, lines: list[str], needless: list[Any]) -> str:
        steps: list[Any] = [*self.cleanup_transforms, *self.line_transforms]
        for step in steps:
            lines = lines if step in needless else step(lines)
        return "".join(self.do_token_transforms(lines))


def _is_python(code: str) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):  # The real parse will give them.
            ast.parse(code)
    except (SyntaxError, ValueError):
        return False
    return True
