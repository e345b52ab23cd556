"""The helpers that Hermes Agent's scripts expect. They run in the kernel.

They cost no budget, except that a file which the cell cannot write is a call to `host/write_file`.
"""

from collections.abc import Callable
from typing import Any

from hermes_kernel.toolkit.commands import terminal
from hermes_kernel.toolkit.files import patch, read_file, write_file
from hermes_kernel.toolkit.plain import json_parse, retry, shell_quote
from hermes_kernel.toolkit.search import search_files

TOOLKIT: dict[str, Callable[..., Any]] = {
    "json_parse": json_parse,
    "patch": patch,
    "read_file": read_file,
    "retry": retry,
    "search_files": search_files,
    "shell_quote": shell_quote,
    "terminal": terminal,
    "write_file": write_file,
}
