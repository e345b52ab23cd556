"""Starts a real client, offline, against the scripted model."""

import asyncio
import json
import os
import subprocess
import sys

import pytest

from hermes_host.frontends.live_hosts import LiveInbox
from tests.frontends.clients import scripted_model

PROGRAMS = os.environ.get("HERMES_TESTS_CLIENTS")
MARKS = [
    pytest.mark.slow,
    pytest.mark.clients,
    pytest.mark.timeout(300),
    pytest.mark.skipif(not PROGRAMS, reason="HERMES_TESTS_CLIENTS is not set"),
]
URL = f"http://127.0.0.1:{scripted_model.PORT}"
PROVIDER = f'{{name = "mock", base_url = "{URL}/v1", env_key = "KEY", wire_api = "responses"}}'
OPENCODE = {"provider": {"anthropic": {"options": {"baseURL": f"{URL}/v1", "apiKey": "dummy"}}}}
RUNS = {
    "claude-code": (
        ["claude", "-p", "go"],
        {"ANTHROPIC_BASE_URL": URL, "ANTHROPIC_API_KEY": "dummy"}
        | {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"},
    ),
    "codex": (
        [
            *("codex", "exec", "--skip-git-repo-check", "-m", "made-up"),
            *("-c", 'model_provider="mock"', "-c", f"model_providers.mock={PROVIDER}", "go"),
        ],
        {"KEY": "dummy"},
    ),
    "gemini": (
        ["gemini", "-m", "gemini-2.5-pro", "-p", "go"],
        {"GOOGLE_GEMINI_BASE_URL": URL, "GEMINI_API_KEY": "dummy"}
        | {"GEMINI_CLI_TRUST_WORKSPACE": "true"},
    ),
    "opencode": (
        ["opencode", "run", "go"],
        {"OPENCODE_DISABLE_MODELS_FETCH": "1", "OPENCODE_CONFIG_CONTENT": json.dumps(OPENCODE)}
        | {"npm_config_offline": "true"},  # Or it waits while it tries to install its plugin API.
    ),
}
RUNS["codex in code mode"] = (
    [word for word in RUNS["codex"][0] if word not in ("-m", "made-up")],
    RUNS["codex"][1],
)
GEMINIS_LOGIN = {"security": {"auth": {"selectedType": "gemini-api-key"}}}


def environment(home):
    return {"HOME": str(home), "PATH": f"{PROGRAMS}:{os.environ['PATH']}"}


async def converse(
    client, home, *steps, answer=None, on_question=None, folder=None, flags=(), **variables
):
    """What the model was sent. `answer` goes to the first question in the inbox.

    `on_question` gets every question instead, and returns its answer. The client starts in
    `folder`, with `flags` at the end of its command line.
    """
    command, needed = RUNS[client]
    offline = ["unshare", "-n" if os.geteuid() == 0 else "-rn", sys.executable]
    running = asyncio.create_task(
        asyncio.to_thread(
            subprocess.run,
            [*offline, scripted_model.__file__, json.dumps(steps), *command, *flags],
            cwd=folder,
            env=environment(home) | needed | variables,
            capture_output=True,
            text=True,
        )
    )
    if answer is not None:
        inbox = LiveInbox(None)
        while not (questions := (await inbox.questions())[0]):
            assert not running.done(), running.result()
            await asyncio.sleep(0.1)
        await inbox.answer(questions[0]["id"], await answer() if callable(answer) else answer)
    while on_question is not None and not running.done():
        inbox = LiveInbox(None)
        for question in (await inbox.questions())[0]:
            await inbox.answer(question["id"], on_question(question))
        await asyncio.wait([running], timeout=0.1)
    done = await running
    print(done.stderr)
    return json.loads(done.stdout)
