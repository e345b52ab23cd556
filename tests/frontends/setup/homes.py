"""Each client's files as people keep them, with the server `shop` in them."""

import json
import sys

import pytest

SECRET = "sk-live-9f8e7d6c5b4a39281706"
FILES = {
    "claude-code": {
        ".claude.json": """{
  "numStartups": 12,
  "mcpServers": {
    "shop": {"type": "stdio", "command": PYTHON, "args": ARGS, "env": {"SHOP_KEY": SECRET}}
  },
  "projects": {"/srv/other": {"allowedTools": [], "lastCost": 0.10}}
}""",
        ".claude/settings.json": """{
  "model": "opus",
  "permissions": {
    "allow": [
      "Bash(ls:*)"
    ],
    "deny": ["mcp__shop__drop_all", "Read(./.env)"]
  }
}
""",
    },
    "codex": {
        ".codex/config.toml": """# note: mine
model = "gpt-5.5"

[mcp_servers.shop] # note: the shop
command = PYTHON
args = ARGS
disabled_tools = ["drop_all"]

[mcp_servers.shop.env]
SHOP_KEY = SECRET # note: rotate

[mcp_servers.old]
command = "gone"
enabled = false

[projects."/srv/other"]
trust_level = "trusted"
"""
    },
    "gemini": {
        ".gemini/settings.json": """{
  // note: mine
  "mcpServers": {
    "shop": {"command": PYTHON, "args": ARGS, "env": {"SHOP_KEY": SECRET}, "timeout": 30000},
    "old": {"command": "gone"}
  },
  "mcp": {"excluded": ["old"]},
  "tools": {"exclude": ["mcp_shop_drop_all"]}
}
"""
    },
    "opencode": {
        ".config/opencode/opencode.jsonc": """{
\t"mcp": {
\t\t/* note: the shop */
\t\t"shop": {
\t\t\t"type": "local",
\t\t\t"command": [PYTHON, WORDS],
\t\t\t"environment": {"SHOP_KEY": SECRET}, // note: rotate
\t\t},
\t},
\t"permission": {"shop_drop_all": "deny"},
}
"""
    },
    "cursor": {
        ".cursor/mcp.json": '{"mcpServers":{"shop":{"command":PYTHON,"args":ARGS,'
        '"env":{"SHOP_KEY":SECRET},"disabledTools":["drop_all"]}}}'
    },
    "vscode": {
        ".config/Code/User/mcp.json": """// note: mine
{
    "servers": {
        "shop": { // note: the shop
            "type": "stdio", "command": PYTHON, "args": ARGS,
            "env": {"SHOP_KEY": SECRET}, "disabledTools": ["drop_all"]
        } // note: last
    },
    "inputs": []
}
"""
    },
    "claude-desktop": {
        ".config/Claude/claude_desktop_config.json": """{
  "globalShortcut": "",
  "mcpServers": {
    "shop": {
      "command": PYTHON,
      "args": ARGS,
      "env": {"SHOP_KEY": SECRET},
      "disabledTools": ["drop_all"]
    }
  }
}
"""
    },
}


def furnish(home, client, server):
    arguments = json.dumps(server.entry["args"])
    values = {"PYTHON": json.dumps(sys.executable), "SECRET": json.dumps(SECRET)}
    for name, text in FILES[client].items():
        for word, value in (values | {"ARGS": arguments, "WORDS": arguments[1:-1]}).items():
            text = text.replace(word, value)
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
        (home / name).chmod(0o644)
    if client == "gemini":
        (home / ".gemini/trustedFolders.json").write_text(json.dumps({str(home): "TRUST_FOLDER"}))
    return [home / name for name in FILES[client]]


def quick_first(first, *others):
    """Parameters of which `make test` runs only the first."""
    return [first, *(pytest.param(each, marks=pytest.mark.slow) for each in others)]
