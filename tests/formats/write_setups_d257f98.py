"""Writes a home folder in which d257f98 has set up Claude Code and Codex, as one JSON file.

Run it with that commit's package first on the path:

    python tests/formats/write_setups_d257f98.py tests/formats/setups-d257f98.json

The home folder is /tmp/home, which must not exist. Each server's command is `shop`, which must be
on the PATH and must list the tools `price`, `list_orders`, `refund` and `drop_all`.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

HOME = Path("/tmp/home")
BEFORE = {
    ".claude.json": '{"mcpServers": {"shop": {"command": "shop"}}}\n',
    ".claude/settings.json": '{"permissions": {"deny": ["mcp__shop__drop_all"]}}\n',
    "project/.mcp.json": '{"mcpServers": {"db": {"command": "shop", "args": ["db"]}}}\n',
    ".codex/config.toml": '[mcp_servers.till]\ncommand = "shop"\nargs = ["till"]\n',
}


def write(out):
    for name, text in BEFORE.items():
        (HOME / name).parent.mkdir(parents=True, exist_ok=True)
        (HOME / name).write_text(text)
    variables = {k: v for k, v in os.environ.items() if k in ("PATH", "PYTHONPATH")}
    options = {"cwd": HOME / "project", "env": variables | {"HOME": str(HOME)}, "check": True}
    setup = [sys.executable, "-m", "hermes_host", "setup"]
    # The answers take the project's server, accept the likely reads of both, and make the changes.
    subprocess.run([*setup, "claude-code"], input=b"y\n" * 4, **options)
    subprocess.run([*setup, "codex", "--yes"], **options)
    paths = (p for p in sorted(HOME.rglob("*")) if p.is_file() and "listings" not in p.parts)
    files = {str(path.relative_to(HOME)): path.read_text() for path in paths}
    out.write_text(json.dumps(files, indent=1) + "\n")


if __name__ == "__main__":
    HOME.mkdir()
    try:
        write(Path(sys.argv[1]))
    finally:
        shutil.rmtree(HOME)
