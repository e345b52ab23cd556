"""Only our own commands change settings of the whole interpreter."""

import json
import subprocess
import sys
from pathlib import Path

PROGRAM = Path(__file__).with_name("interpreter_program.py")


def settings_touched(mode, rig):
    command = [sys.executable, "-P", PROGRAM, mode, rig.path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return set(json.loads(done.stdout.splitlines()[-1]))


def test_an_embedded_host_changes_no_setting_even_during_large_calls(rig, server):
    assert settings_touched("embedded", rig) == set()
    assert server.calls == ["f", "f"]


def test_a_command_tunes_its_own_interpreter(rig, server):
    assert settings_touched("command", rig) >= {"gc.disable", "sys.setswitchinterval"}
    assert server.calls == ["f", "f"]
