"""A home folder with Claude Code's files in it, and a project."""

import json

from hermes_host.config.following.files import Files
from hermes_host.config.following.readers.table import read_client
from hermes_host.config.following.start import Start
from hermes_host.config.following.switches import record_path, record_text
from tests.servers.handle import write_atomically


def edit(path, **keys):
    """Set top-level keys of a JSON file, which is made if need be."""
    path.parent.mkdir(parents=True, exist_ok=True)
    before = json.loads(path.read_text()) if path.exists() else {}
    write_atomically(path, json.dumps(before | keys, indent=2))
    return path


def entry(word, **more):
    return {"command": "server", "args": [word], **more}


class ClaudeHome:
    def __init__(self, folder):
        self.home, self.root = folder / "home", folder / "work/project"
        (self.root / ".git").mkdir(parents=True)
        self.state = edit(self.home / ".claude.json", projects={})
        self.user = edit(self.home / ".claude/settings.json")
        self.shared = self.root / ".claude/settings.json"
        self.local = self.root / ".claude/settings.local.json"
        self.config = folder / "config/config.json"
        self.ours = set()

    def project(self, folder=None, **keys):
        projects, key = json.loads(self.state.read_text())["projects"], str(folder or self.root)
        edit(self.state, projects=projects | {key: projects.get(key, {}) | keys})

    def trust(self, folder=None):
        self.project(folder, hasTrustDialogAccepted=True)

    def view(self, folder=None, flags=(), **variables):
        start = Start(folder or self.root, {"HOME": str(self.home), **variables}, tuple(flags))
        return read_client("claude-code", start, Files(), frozenset(self.ours))

    def states(self, *where, **how):
        return {name: each.state for name, each in self.view(*where, **how).servers.items()}

    def effects(self, tool, server="db", **how):
        return {effect for effect, _ in self.view(**how).rules.select(server, tool)}

    def switch_off(self, folder=None):
        """Write and record every switch that the reader offers, as `setup` does."""
        servers = self.view(folder).servers.values()
        new = {each.switch for each in servers if each.switch} - self.ours
        denied = json.loads(self.user.read_text()).get("deniedMcpServers", [])
        edit(self.user, deniedMcpServers=[*denied, *(switch.value for switch in new)])
        self.ours |= new
        self.config.parent.mkdir(exist_ok=True)
        write_atomically(record_path(self.config), record_text({"claude-code": self.ours}))
