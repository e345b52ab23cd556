"""The files of a Claude Code that the host follows, and what a person or an editor does to them."""

import json
import os
import time

from hermes_host.config.following.switches import Switch, record_path, record_text
from tests.faults.workspace_files import folder_of

FOLLOWED = {"e": "legacy", "f": "modern"}
TORN, EMPTY, REMOVED = "torn", "empty", "removed"
_NO_RULES = {"deny": [], "ask": [], "allow": []}


class FollowedClient:
    """The log has each file's meaning, or else `TORN`, `EMPTY` or `REMOVED`.

    A rule is a server, a tool or None, and a tier or None.
    """

    def __init__(self, folder, command_of, log, later):
        self._project, self._log, self._later = folder / "work/project", log, later
        self._commands = {name: command_of(name) for name in FOLLOWED}
        self._paths = {
            "state": folder / "home/.claude.json",
            "user": folder / "home/.claude/settings.json",
            "local": self._project / ".claude/settings.local.json",
        }
        self._paths["user"].parent.mkdir()
        switches = [
            Switch(self._paths["user"], ("deniedMcpServers",), {"serverCommand": each}, True)
            for each in self._commands.values()
        ]
        record_path(folder / "config.json").write_text(record_text({"claude-code": switches}))
        self._on_disk = dict.fromkeys(self._paths, REMOVED)
        self._meant, self._entry = {}, 0
        self.calm()

    def calm(self):
        self._save("state", {"entries": dict.fromkeys(FOLLOWED, self._entry), "disabled": []})
        self._save("user", _NO_RULES | {"switched": list(FOLLOWED)})
        self._save("local", _NO_RULES)

    def edit_servers(self, chance):
        self._entry += chance.random() < 0.2
        entries = dict.fromkeys(_some(chance, FOLLOWED, 0.9), self._entry)
        self._save("state", {"entries": entries, "disabled": _some(chance, FOLLOWED, 0.1)})

    def edit_rules(self, chance):
        tools = [(s, t, None) for s in FOLLOWED for t in ("read", "flip", "write", "wipe")]
        servers = [(server, None, None) for server in FOLLOWED]
        tiers = [(s, t, chance.randrange(10)) for s, t, _ in [*tools, ("host", "write_file", 0)]]
        rules = {
            "deny": _some(chance, [*tools, *servers], 0.04) + _some(chance, tiers, 0.4),
            "ask": _some(chance, [*tools, *servers], 0.05) + _some(chance, tiers, 0.4),
            "allow": _some(chance, tools, 0.3) + _some(chance, servers, 0.1),
        }
        if chance.random() < 0.5:
            self._save("local", rules)
        else:
            self._save("user", rules | {"switched": _some(chance, FOLLOWED, 0.95)})

    def tear(self, chance):
        return self._cut(chance.choice(list(self._paths)), TORN, chance)

    def empty(self, chance):
        """Only the file that is never removed, since the host must have seen content in it."""
        return self._cut("user", EMPTY, chance)

    def remove(self, chance):
        name = chance.choice(["state", "local", "local"])
        if self._on_disk[name] == REMOVED:
            return False
        self._change(name, REMOVED, self._paths[name].unlink)
        self._later(name, chance.uniform(0.1, 1.5), lambda: self._save(name, self._meant[name]))
        return True

    def _cut(self, name, how, chance):
        """As an editor does that saves in place, and takes its time."""
        path, meant = self._paths[name], self._meant[name]
        if self._on_disk[name] != meant:
            return False
        whole = path.read_bytes()
        size = len(whole) // 2 if how == TORN else 0

        def finish():
            with path.open("ab") as file:
                file.write(whole[size:])

        def mend():
            if self._on_disk[name] == how:
                self._change(name, meant, finish)

        self._change(name, how, lambda: os.truncate(path, size))
        self._later(name, chance.uniform(0.02, 0.2), mend)
        return True

    def _save(self, name, meaning):
        self._meant[name] = meaning
        draft = self._paths[name].with_suffix(".new")
        document = self._state(meaning) if name == "state" else self._settings(meaning)
        draft.write_text(json.dumps(document))
        self._change(name, meaning, lambda: draft.replace(self._paths[name]))

    def _change(self, name, meaning, act):
        self._on_disk[name], at = meaning, time.monotonic()
        act()
        self._log("client", at=at, done=time.monotonic(), files=self._on_disk)

    def _state(self, meaning):
        servers = {
            name: {"command": self._commands[name][0], "args": self._commands[name][1:]}
            | {"env": {"ENTRY": str(entry)}, "timeout": 2000}
            for name, entry in meaning["entries"].items()
        }
        project = {"hasTrustDialogAccepted": True, "disabledMcpServers": meaning["disabled"]}
        return {"mcpServers": servers, "projects": {str(self._project): project}}

    def _settings(self, meaning):
        switches = [{"serverCommand": self._commands[s]} for s in meaning.get("switched", [])]
        rules = {effect: [_spelt(*rule) for rule in meaning[effect]] for effect in _NO_RULES}
        return {"permissions": rules, "deniedMcpServers": switches}


def _spelt(server, tool, tier):
    if server == "host":
        return f"Edit({folder_of(tier)}/**)"
    return "__".join(filter(None, ["mcp", server, tool])) + f"(tier:{tier})" * (tier is not None)


def _some(chance, items, odds):
    return [item for item in items if chance.random() < odds]
