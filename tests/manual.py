"""Runs the examples of a page of the manual, in order, as a reader would.

The word after a code block's language says what the reader does with it. CONTRIBUTING.md lists the
words. A page starts in an empty project, with a config that has the demo's shop server.
"""

import ast
import json
import os
import re
import subprocess
import sys
import textwrap
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from hermes_host import BlockingHost

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
SHOP = {"command": "python", "args": ["-P", "-m", "hermes_host.frontends.demo.shop"]}
CONFIG = {"mcp_servers": {"shop": SHOP}, "code_execution": {"expose_mcp_tools": True}}
USES = ("config", "file", "run", "cell", "program", "output")

_BLOCK = re.compile(r"^( *)```(\w+)([^\n]*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)


class Block(NamedTuple):
    language: str
    words: list[str]
    text: str

    @property
    def use(self):
        return self.words[0].partition("=")[0] if self.words else None


def blocks_of(path):
    found = _BLOCK.findall(path.read_text())
    return [Block(kind, words.split(), textwrap.dedent(text)) for _, kind, words, text in found]


def pages_with_examples():
    return [path for path in PAGES if any(block.use for block in blocks_of(path))]


def run_examples(path, folder, monkeypatch):
    (project := folder / "project").mkdir()
    monkeypatch.chdir(project)
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(folder / ".config"))
    monkeypatch.setenv("XDG_DATA_HOME", str(folder / ".local/share"))
    # Some examples run `setup`, which must not find the developer's own clients.
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME"):
        monkeypatch.delenv(name, raising=False)
    (config := folder / ".config/hermes-kernel/config.yaml").parent.mkdir(parents=True)
    config.write_text(json.dumps(CONFIG))
    session, output = None, ""
    with ExitStack() as stack:
        for block in blocks_of(path):
            has_failed = None
            match block.use:
                case "config":
                    config.write_text(block.text)
                case "file":
                    file = Path(block.words[0].removeprefix("file=")).expanduser()
                    file.parent.mkdir(parents=True, exist_ok=True)
                    file.write_text(block.text)
                case "run":
                    has_failed, output = _run(["sh", "-ec", block.text])
                case "program":
                    has_failed, output = _run([sys.executable, "-c", block.text])
                case "cell":
                    session = session or stack.enter_context(BlockingHost(config)).session()
                    result = session.execute(block.text)
                    has_failed, output = result.status != "success", result.to_text()
                case "output":
                    assert re.search(_pattern(block.text), output), output
            assert has_failed in (None, "fails" in block.words), f"{block.text}\ngave\n{output}"


def _run(command):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run(command, text=True, timeout=100, **pipes)
    return done.returncode != 0, done.stdout


def _pattern(text):
    """In an output, `...` stands for anything, and line breaks and spaces are alike."""
    parts = (r"\s+".join(map(re.escape, part.split())) for part in text.split("..."))
    return "(?s)" + ".*?".join(parts)


def compile_python(text):
    """Check the syntax of a cell or a program, leaving out IPython's magics and commands."""
    code = re.sub(r"(?m)^(\s*)[%!].*", r"\1pass", text)
    compile(code, "the manual", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
