"""The `%pip` magic, and the folders (layers) into which the host installs packages for it."""

import importlib
import os
import re
import shlex
import site
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

_SHELL_PIP = re.compile(r"""(get_ipython\(\))\.system\((['"]) *pip3? (?=install )""")


def activate(layers: Sequence[str]) -> None:
    """Put the layers that are not empty first on the path, for child processes too."""
    for folder in reversed(layers):
        if not os.listdir(folder):
            continue
        if folder not in sys.path:
            sys.path.insert(0, folder)
            for name, entry in (("PYTHONPATH", folder), ("PATH", os.path.join(folder, "bin"))):
                os.environ[name] = os.pathsep.join(filter(None, [entry, os.environ.get(name)]))
        site.addsitedir(folder)
    importlib.invalidate_caches()


def register_pip(shell: Any, layers: Sequence[str]) -> None:
    """Add `%pip`, and send `!pip install` to it if the host can install packages here."""
    from IPython.core.error import UsageError

    from hermes_kernel import errors
    from hermes_kernel.channel import rpc

    def pip(line: str) -> None:
        """Install packages for this session: `%pip install NAME...`. Also `list` and `freeze`."""
        try:
            arguments = list(_with_files_read(shlex.split(line, comments=True)))
            if arguments in (["list"], ["freeze"]):
                print(_listing("==" if arguments == ["freeze"] else " "))
                return
            report = rpc.host.request("install", arguments=arguments)
        except (errors.ToolError, OSError, ValueError) as error:
            raise UsageError(str(error)) from None
        activate(layers)
        print(report)

    shell.register_magic_function(pip, "line", "pip")
    if layers:  # Otherwise the host cannot install here, and the real pip is the only way.
        # Adding a transformer instead would tell the host's checks that the syntax has changed.
        manager = shell.input_transformer_manager
        transform = manager.transform_cell
        manager.transform_cell = lambda cell: _shell_pip_as_magic(transform(cell))


def _shell_pip_as_magic(source: str) -> str:
    """Rewrite `!pip install`, which would find no network or change the interpreter, as `%pip`."""
    return _SHELL_PIP.sub(r"\1.run_line_magic('pip', \2", source)


def _with_files_read(arguments: list[str]) -> Iterator[str]:
    """Replace each `-r FILE` by its lines, since the host opens no path that a cell names."""
    words = iter(arguments)
    for word in words:
        if word not in ("-r", "--requirement"):
            yield word
        elif (name := next(words, None)) is None:
            raise ValueError(f"{word} needs the name of a file.")
        else:
            lines = Path(name).read_text(encoding="utf-8-sig").splitlines()
            yield from filter(None, (re.sub(r"(^|\s)#.*", "", line).strip() for line in lines))


def _listing(separator: str) -> str:
    from importlib import metadata

    found = {package.name: package.version for package in reversed([*metadata.distributions()])}
    return "\n".join(f"{name}{separator}{found[name]}" for name in sorted(found, key=str.lower))
