"""The notebooks in notebooks/, run by nbclient and papermill on their own config."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

from tests.notebook.frontend import install
from tests.support import mentions, numbers

EXAMPLES = Path(__file__).parents[2] / "notebooks"
pytestmark = pytest.mark.slow


@pytest.fixture
def examples(tmp_path, prefix):
    """A copy, in a repository with a known history."""
    checkout = tmp_path / "checkout"
    shutil.copytree(EXAMPLES, checkout / "notebooks")

    def git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        subprocess.run(["git", *identity, *arguments], cwd=checkout, check=True)

    git("init", "--quiet")
    for name, text in [("a.txt", "1\n2\n3\n"), ("b.txt", "1\n"), ("a.txt", "1\n4\n")]:
        (checkout / name).write_text(text)
        git("add", name)
        git("commit", "--quiet", "--message", f"Write {name}")
    install(prefix, "--config", checkout / "notebooks/config.yaml")
    return checkout / "notebooks"


def run(folder, program, *arguments):
    # A PATH without the environment, as under a Jupyter that is installed elsewhere.
    environment = {**os.environ, "PATH": os.defpath}
    command = [Path(sys.executable).with_name(program), *arguments]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def outputs(path):
    """Each code cell's text, and the MIME types that the notebook holds."""
    texts, kinds = [], set()
    for cell in nbformat.read(path, as_version=4).cells:
        if cell.cell_type == "code":
            parts = [
                output.get("text") or output.get("evalue") or output["data"]["text/plain"]
                for output in cell.outputs
            ]
            texts.append("\n".join(parts))
            kinds.update(kind for output in cell.outputs for kind in output.get("data", ()))
            failed = any(output.output_type == "error" for output in cell.outputs)
            assert failed == ("raises-exception" in cell.metadata.get("tags", ())), texts[-1]
    assert "Warning" not in "".join(texts)
    return texts, kinds


def test_the_tour_runs_under_nbclient(examples):
    done = run(examples, "jupyter-execute", "--inplace", "tour.ipynb")
    assert done.returncode == 0, done.stderr
    (table, order, failure, frame, calls, _, _), kinds = outputs(examples / "tour.ipynb")
    assert "asks first" in table
    assert "'id': 42" in order
    assert "There is no order 0." in failure
    assert "mcp__shop__list_orders: 19 of 19" in frame
    assert numbers(calls)[:3] == [20, 60, 40]
    assert {"image/png", "text/html", "application/vnd.jupyter.widget-view+json"} <= kinds


def test_the_git_history_runs_under_papermill(examples):
    done = run(examples, "papermill", "git-history.ipynb", "done.ipynb")
    assert done.returncode == 0, done.stderr
    (table, commits, _, files, _), kinds = outputs(examples / "done.ipynb")
    assert commits.startswith("3 commits")
    rows = [line.split() for line in files.splitlines()[2:]]
    assert rows == [["a.txt", "2", "4", "2"], ["b.txt", "1", "1", "0"]]
    assert "image/png" in kinds
    assert "refused: not_read_only" in table


def test_the_policy_notebook_shows_each_refusal(examples):
    done = run(examples, "jupyter-execute", "--inplace", "policy.ipynb")
    assert done.returncode == 0, done.stderr
    texts, _ = outputs(examples / "policy.ipynb")
    table, trusted, untrusted, downgraded, restored, budget, kept, approval, calls = texts
    assert "refused: untrusted" in table
    assert "kettles" in trusted
    assert "untrusted" in untrusted
    assert downgraded.startswith("All that we know about lamps.")
    assert mentions(downgraded, "read-only")
    assert "lamps" in restored
    assert mentions(budget, 60, "code_execution.max_tool_calls")
    assert kept.startswith("(60,")
    assert approval.startswith("Refused (not_approved)")
    assert "refused: not_approved" in calls


def test_papermill_passes_parameters_and_reports_a_failure_with_its_hint(rig, prefix):
    install(prefix, "--config", rig.path)
    cells = [nbformat.v4.new_code_cell(code) for code in ("print(n * 2)", "json.dumps(n)", "n")]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), rig.workspace / "in.ipynb")
    options = ["-k", "hermes", "-l", "python", "-p", "n", "21", "--log-output"]
    done = run(rig.workspace, "papermill", "in.ipynb", "out.ipynb", *options)
    assert done.returncode == 1
    assert "\n42\n" in done.stderr
    assert "`import json`" in done.stderr
