"""The docs, held against the code."""

import json
import re

import pytest
from pydantic import BaseModel

from hermes_host import Host
from hermes_host.config.models import CodeExecution, ServerConfig
from hermes_host.frontends.cli import main
from tests.manual import (
    PAGES,
    ROOT,
    USES,
    blocks_of,
    compile_python,
    pages_with_examples,
    run_examples,
)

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
@pytest.mark.parametrize(
    "path",
    [path for path in pages_with_examples() if path.name != "frameworks.md"],
    ids=lambda path: path.name,
)
def test_the_examples_give_what_they_say(path, tmp_path, monkeypatch):
    """tests/adapters runs the examples that need the frameworks."""
    run_examples(path, tmp_path, monkeypatch)


def test_the_examples_that_cannot_run_here_are_at_least_well_formed(tmp_path):
    blocks = [(path.name, block) for path in PAGES for block in blocks_of(path)]
    assert {block.use for _, block in blocks} <= {None, *USES}
    for name, block in blocks:
        if block.language == "python":
            compile_python(block.text)
        elif block.language == "yaml" and re.match(r"(mcp_servers|code_execution):", block.text):
            (path := tmp_path / "config.yaml").write_text(block.text)
            assert Host(path).catalog.config().code_execution, name
        elif block.language in ("sh", "console"):
            for command, rest in re.findall(
                r"(?m)^\W*hermes-kernel ([a-z-]+)([^#|\n]*)", block.text
            ):
                known = {flag for each in main.commands[command].params for flag in each.opts}
                flags = re.findall(r"(?<= )--[a-z-]+", re.sub(r"'.*|\".*| -- .*", "", rest))
                assert {*flags} <= known, (name, command)
