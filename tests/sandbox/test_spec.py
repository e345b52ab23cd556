"""The sandbox's input, and its table of backends."""

import dataclasses
import json
import sys
from pathlib import Path
from types import SimpleNamespace

from hermes_host.sandbox import system
from hermes_host.sandbox.backends import selection
from hermes_host.sandbox.process import Sandbox
from hermes_host.sandbox.spec import Confinement, Network, SandboxSpec


def test_a_spec_crosses_as_json_whole():
    paths, labelled = (Path("~/a"), Path("/b")), ((Path("/c"), "c"),)
    spec = SandboxSpec(
        *(Path("/w"), paths, paths, True, Network.OPEN, 1, "landlock", "sub"),
        *(False, Path("/w/out"), ("*.pem",), paths, True, True),
        *(paths, labelled, labelled, labelled, True),
        *(paths, Path("/s"), paths, paths, paths, Path("/t")),
    )
    assert all(getattr(spec, field.name) != field.default for field in dataclasses.fields(spec))
    assert repr(SandboxSpec.from_json(json.loads(json.dumps(spec.to_json())))) == repr(spec)


def test_one_row_of_the_table_gives_another_system_a_sandbox_and_narrowing(tmp_path, monkeypatch):
    spec = SandboxSpec(tmp_path, config_files=(tmp_path / "config.yaml",))
    monkeypatch.setattr(sys, "platform", "darwin")
    assert selection.config_in_reach(spec) == []

    other = SimpleNamespace(PLATFORM="darwin", problem=lambda _: None)
    other.confine = lambda *_: Sandbox(Confinement("other"), {})
    monkeypatch.setattr(selection, "BACKENDS", {"other": other})
    assert selection.config_in_reach(spec) == list(spec.config_files)
    confinement = selection.prepare(spec).confinement
    assert (confinement.backend, confinement.network) == ("other", False)
    assert (confinement.can_write(Path("a")), confinement.can_write(Path("/a"))) == (True, False)


def test_the_hosts_own_code_is_shown_without_the_folder_above_it():
    import hermes_host

    folder = Path(hermes_host.__file__).parents[1]
    assert folder in system.installation()
    assert folder.parent not in system.installation()
