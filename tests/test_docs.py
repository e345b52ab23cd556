"""The docs, held against the code."""

import ast
import json
import logging
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from pydantic import BaseModel

from hermes_host.config.models import CodeExecution, ServerConfig

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
SET_BY_THE_LOADER = {"problem", "taken_from", "exclude_unless", "base_env", "roots", "client_rules"}


def page(name):
    return (ROOT / "docs" / name).read_text()


def defaults(model, prefix=""):
    for name, field in model.model_fields.items():
        if isinstance(field.default, BaseModel):
            yield from defaults(type(field.default), f"{prefix}{name}.")
        elif name not in SET_BY_THE_LOADER:
            yield prefix + name, field.default


@pytest.mark.parametrize(
    ("section", "model"), [("mcp_servers", ServerConfig), ("code_execution", CodeExecution)]
)
def test_the_reference_has_every_config_key_with_its_default_and_no_other(section, model):
    text = page("configuration.md").split(f"\n## `{section}`\n")[1].split("\n## ")[0]
    rows = re.findall(r"^\| (`.*?) \| ?(.*?) ?\|", text, re.MULTILINE)
    stated = {key: value.strip("`") for keys, value in rows for key in re.findall("`(.*?)`", keys)}
    assert stated.keys() == dict(defaults(model)).keys()
    for key, default in defaults(model):
        if isinstance(default, int | str):
            spellings = [json.dumps(default).strip('"')]
            if isinstance(default, int):
                spellings += [f"{default >> 20} MiB", f"{default >> 30} GiB"]
            assert stated[key] in spellings, key


def test_each_file_that_the_architecture_names_exists():
    names = set(re.findall(r"`([\w/]+(?:\.py|/))`", page("architecture.md")))
    starts = (ROOT / "host/hermes_host", ROOT / "kernel", ROOT / "stubs", ROOT)
    assert len(names) > 40
    assert [name for name in names if not any((start / name).exists() for start in starts)] == []


def anchors(path):
    titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_each_link_leads_somewhere_and_the_readme_lists_each_page():
    links = 0
    for path in PAGES:
        prose = re.sub(r"(?s)```.*?```", "", path.read_text())
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
            found = path.parent / target if target else path
            links += 1
            assert found.exists(), (path.name, target)
            assert not anchor or anchor in anchors(found), (path.name, target, anchor)
    assert links > len(PAGES)
    assert [path.name for path in PAGES[1:] if path.name not in PAGES[0].read_text()] == []


@pytest.mark.slow
def test_the_first_steps_give_what_they_say(tmp_path):
    _install, *blocks = re.findall(r"```(\w+)\n(.*?)```", page("first-steps.md"), re.DOTALL)
    config = Path(os.environ["XDG_CONFIG_HOME"], "hermes-kernel/config.yaml")
    config.parent.mkdir(parents=True)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    folder, output = tmp_path, ""
    assert {kind for kind, _ in blocks} == {"yaml", "sh", "text"}
    for kind, text in blocks:
        if kind == "yaml":
            config.write_text(text)
        elif kind == "sh":
            output = subprocess.run(
                ["sh", "-c", f"exec 2>&1\n{text}"],
                cwd=folder,
                env=environment,
                stdout=subprocess.PIPE,
                text=True,
            ).stdout
            folder = tmp_path / "playground"
        else:
            assert text.strip() in output


async def test_the_examples_on_embedding_run(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.NOTSET, "hermes_host")  # So that its level is put back.
    program = "\n".join(re.findall(r"```python\n(.*?)```", page("embedding.md"), re.DOTALL))
    names = {}
    try:
        await eval(compile(program, "embedding.md", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
    finally:
        await names["host"].close()
    cells = [record for record in caplog.records if record.name == "hermes_host.cells"]
    assert "success" in [getattr(record, "status", None) for record in cells]
