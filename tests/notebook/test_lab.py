"""Real JupyterLab in headless Chromium. Screenshots go to $HERMES_TESTS_SCREENSHOTS, if set."""

import asyncio
import json
import os
import re
import secrets
import shutil
import subprocess
from contextlib import asynccontextmanager
from pathlib import Path

import nbformat
import pytest
from playwright.async_api import async_playwright, expect

from hermes_host.frontends.jupyter import kernelspec
from tests.notebook.test_cures import offer_a_package
from tests.notebook.test_examples import EXAMPLES
from tests.support import PROGRAM, reading, run_program, until

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
OFFLINE = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
PATIENCE_MS = 120_000

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(600),
    pytest.mark.skipif(CHROMIUM is None, reason="chromium is not installed"),
]


class Lab:
    def __init__(self, page):
        self.page = page

    def cell(self, number):
        return self.page.locator(".jp-Notebook .jp-Cell").nth(number)

    def output(self, number):
        return self.cell(number).locator(".jp-Cell-outputArea")

    async def run(self, number):
        """By the toolbar: a key that is pressed straight after the click is sometimes lost."""
        # A cell that is queued behind a failing one is aborted, as in any kernel.
        running = self.page.locator(".jp-InputPrompt", has_text="*")
        await expect(running).to_have_count(0, timeout=PATIENCE_MS)
        await self.cell(number).locator(".jp-InputPrompt").click()
        await expect(self.cell(number)).to_contain_class("jp-mod-active", timeout=PATIENCE_MS)
        await self.press("notebook:run-cell-and-select-next")

    async def shows(self, number, text):
        await expect(self.output(number)).to_contain_text(text, timeout=PATIENCE_MS)

    async def is_idle(self):
        status = self.page.locator("#jp-main-statusbar")
        await expect(status).to_contain_text("| Idle", timeout=PATIENCE_MS)

    async def press(self, command):
        await self.page.locator(f".jp-NotebookPanel-toolbar [data-command='{command}']").click()

    async def answer(self, number, text):
        await self.output(number).locator(".jp-Stdin-input").fill(text)
        await self.output(number).locator(".jp-Stdin-input").press("Enter")

    async def restart(self):
        await self.press("notebook:restart-kernel")
        async with self.page.expect_response(re.compile("/restart")):
            await self.page.locator(".jp-Dialog .jp-mod-accept").click()
        await self.is_idle()

    async def logs(self, text):
        """The status bar flags the log, and a click there shows this text."""
        await self.page.locator("#jp-main-statusbar .jp-LogConsoleStatusItem").click()
        log = self.page.locator(".jp-LogConsolePanel")
        await expect(log).to_contain_text(text, timeout=PATIENCE_MS)
        await self.photograph(f"log-{text}")
        await self.page.locator("#jp-main-statusbar .jp-LogConsoleStatusItem").click()

    async def photograph(self, name):
        if folder := os.environ.get("HERMES_TESTS_SCREENSHOTS"):
            await self.page.screenshot(path=Path(folder, f"{name}.png"))


@asynccontextmanager
async def jupyterlab(folder, command, cells, kernel):
    """Runs `hermes-kernel COMMAND`, and opens a notebook with these cells."""
    root = folder / "lab"
    root.mkdir()
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    notebook.metadata.kernelspec = {"name": kernel, "display_name": kernel}
    nbformat.write(notebook, root / "orders.ipynb")
    settings = folder / "jupyter_config_dir/labconfig"
    settings.mkdir(parents=True)
    defaults = {
        "@jupyterlab/apputils-extension:notification": {"fetchNews": "false"},
        "@jupyterlab/completer-extension:manager": {"providerTimeout": PATIENCE_MS},
        "@jupyterlab/notebook-extension:tracker": {"windowingMode": "none"},
    }
    (settings / "default_setting_overrides.json").write_text(json.dumps(defaults))
    options = [
        *("--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0"),
        f"--IdentityProvider.token={(token := secrets.token_hex(16))}",
        "--LabApp.extension_manager=readonly",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    with subprocess.Popen([PROGRAM, *map(str, command), *options], cwd=root) as server:
        try:
            runtime = folder / "jupyter_runtime_dir"
            await until(lambda: list(runtime.glob("jpserver-*-open.html")), PATIENCE_MS / 1000)
            port = json.loads(next(runtime.glob("jpserver-*.json")).read_text())["port"]
            async with async_playwright() as playwright:
                browser = await playwright.chromium.launch(executable_path=CHROMIUM, args=OFFLINE)
                page = await browser.new_page(viewport={"width": 1100, "height": 860})
                page.set_default_timeout(PATIENCE_MS)
                await page.goto(f"http://127.0.0.1:{port}/lab/tree/orders.ipynb?token={token}")
                lab = Lab(page)
                try:
                    await lab.is_idle()
                    await page.keyboard.press("Control+b")
                    yield lab
                finally:
                    await lab.photograph(f"{kernel}-last")
                    await browser.close()
        finally:
            server.terminate()
            await asyncio.to_thread(server.wait)


async def test_a_person_calls_is_refused_approves_interrupts_and_restarts(tmp_path):
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    cells = [
        "%tools order",
        "from hermes_tools import tools\n\n"
        'pages = tools.shop.list_orders.map([{"page": n} for n in range(1, 21)])\n'
        'pages[0]["rows"][6]',
        'tools.stranger.read_page(title="refunds")',
        "tools.shop.refund_order(id=7)",
        "import time\nprint('started')\ntime.sleep(600)",
        "import ipywidgets\n"
        "button, out = ipywidgets.Button(description='Fetch'), ipywidgets.Output()\n"
        "button.on_click(out.capture()(lambda _: print(tools.shop.get_order(id=42))))\n"
        "display(button, out)",
        "len(pages)",
        "tools.shop.get_or",
    ]
    command = ["lab", "--config", tmp_path / "examples/config.yaml"]
    async with jupyterlab(tmp_path, command, cells, "hermes") as lab:
        await lab.run(0)
        await lab.shows(0, "asks first")
        rows = lab.output(0).locator("tbody tr:visible")
        await lab.output(0).locator("input").press_sequentially("refund")
        await expect(rows).to_have_count(1)
        await lab.output(0).locator("input").clear()
        await expect(rows).to_have_count(3)

        await lab.run(1)
        await lab.shows(1, "20 of 20")
        await lab.shows(1, "'id': 7")
        await lab.run(2)
        await lab.shows(2, re.compile("ToolDenied.*'mcp__stranger__read_page'"))

        await lab.run(3)
        await lab.shows(3, "hermes-kernel: allow?")
        await lab.photograph("approval")
        await lab.answer(3, "y")
        await lab.shows(3, "'status': 'refunded'")

        await lab.run(4)
        await lab.shows(4, "started")
        await lab.press("notebook:interrupt-kernel")
        await lab.shows(4, "KeyboardInterrupt")
        await lab.is_idle()

        await lab.run(5)
        await lab.output(5).get_by_role("button", name="Fetch").click()
        await lab.shows(5, "'id': 42")
        await lab.run(6)
        await lab.shows(6, "20")

        await lab.is_idle()
        await (editor := lab.cell(7).locator(".cm-content")).click()
        await expect(editor).to_be_focused(timeout=PATIENCE_MS)
        await editor.press("End")
        await editor.press("Tab")
        await lab.page.locator(".jp-Completer-item", has_text="get_order").click()
        await editor.press("Shift+Tab")
        tooltip = lab.page.locator(".jp-Tooltip")
        await expect(tooltip).to_contain_text("One order.", timeout=PATIENCE_MS)
        await lab.photograph("tooltip")
        await lab.page.keyboard.press("Escape")

        await lab.restart()
        await lab.run(6)
        await lab.shows(6, "NameError")


async def test_a_breakpoint_stops_a_cell(rig):
    cells = ["answer = 6 * 7\nprint('after', answer)"]
    async with jupyterlab(rig.folder, ["lab", "--config", rig.path], cells, "hermes") as lab:
        await lab.page.locator(".jp-DebuggerBugButton").click()
        await expect(lab.page.locator(".jp-DebuggerBugButton")).to_have_attribute(
            "aria-pressed", "true", timeout=PATIENCE_MS
        )
        await lab.page.locator(".jp-SideBar [data-id='jp-debugger-sidebar']").click()
        await lab.cell(0).locator(".cm-breakpoint-gutter > .cm-gutterElement").last.click()
        await expect(lab.page.locator(".jp-DebuggerBreakpoint")).to_have_count(
            1, timeout=PATIENCE_MS
        )
        await lab.run(0)
        variables = lab.page.locator(".jp-DebuggerVariables-body").first
        await expect(variables).to_contain_text(re.compile("answer.*42"), timeout=PATIENCE_MS)
        await lab.photograph("breakpoint")
        assert "after" not in await lab.output(0).inner_text()
        await lab.page.keyboard.press("F9")
        await lab.shows(0, "after 42")


async def test_an_attached_session_runs_no_script_in_the_browser(rig):
    trap = "<img src=x onerror='window.ran = 1'><script>window.ran = 1</script>"
    rig.add_server(tools=[reading("f", description=trap)])
    agent = await (await rig.host()).session("research")
    await agent.execute(f"""
class Report:
    def _repr_html_(self): return "<table><tr><td>findings</td></tr></table>" + {trap!r}
    def _repr_javascript_(self): return "window.ran = 1"
report = Report()
""")
    cells = ["report", "%tools", "seen = True; 'done'"]
    command = ["attach", "research", "--lab"]
    async with jupyterlab(rig.folder, command, cells, "hermes-attached") as lab:
        for number, text in enumerate(["findings", "onerror", "done"]):
            await lab.run(number)
            await lab.shows(number, text)
        await expect(lab.output(0).locator("td")).to_have_text("findings")
        assert await lab.page.locator(".jp-OutputArea img, .jp-OutputArea script").count() == 0
        assert await lab.page.evaluate("window.ran") is None
        assert (await agent.execute("seen")).result == "True"
        await agent.close()
        await lab.run(2)
        await lab.shows(2, "hermes-kernel sessions")
        await lab.restart()
        await lab.run(0)
        await lab.shows(0, "hermes-kernel sessions")


async def test_hints_packages_temporary_files_order_and_questions(rig, server):
    offer_a_package(rig)
    rig.configure(grants={"ask": ["s/w"]}, workspace=str(rig.folder / "lab"))
    cells = [
        "%pip install tiny",
        "import tiny, hermes_tools; tiny.version, hermes_tools.call('s/f')['tool']",
        "open('/tmp/x.csv', 'w').close()",
        "import sys\nfor n in range(6): print(n, file=[sys.stdout, sys.stderr][n % 2], flush=True)",
        "hermes_tools.call('s/w', n=1)",
        "'the next cell'",
        "hermes_tools.call('s/w', n=2)",
    ]
    assert run_program("install", "--config", rig.path).returncode == 0
    async with jupyterlab(rig.folder, ["lab", "--config", rig.path], cells, "hermes") as lab:
        await lab.run(0)
        await lab.shows(0, "`hermes-kernel install --pip`")
        assert run_program("install", "--pip").returncode == 0
        assert str(rig.path) in kernelspec.installed("hermes")["argv"]
        await lab.restart()
        await lab.run(0)
        await lab.shows(0, "tiny 1.0")
        await lab.restart()
        await lab.run(1)
        await lab.shows(1, "('1.0', 'f')")

        await lab.run(2)
        await lab.shows(2, re.compile("sandbox.*/tmp.*'/tmp/x.csv'"))
        await lab.run(3)
        await lab.shows(3, re.compile(r"0\s+1\s+2\s+3\s+4\s+5"))

        await lab.run(4)
        await lab.shows(4, "hermes-kernel: allow?")
        lab.page.once("dialog", lambda dialog: dialog.accept())
        await lab.page.reload()
        status = lab.page.locator("#jp-main-statusbar")
        await expect(status).to_contain_text("Python (hermes) |", timeout=PATIENCE_MS)
        await lab.logs("waiting")
        await lab.run(5)
        await lab.shows(5, "hermes-kernel: allow?")
        await lab.answer(5, "y")
        await lab.shows(5, "the next cell")

        await lab.run(4)
        await lab.shows(4, "hermes-kernel: allow?")
        await lab.restart()
        await lab.answer(4, "y")
        await lab.logs("late")
        await lab.run(1)
        await lab.shows(1, re.compile(r"\blate\b.*'1.0'", re.DOTALL))

        rig.configure(approval_timeout=0.5)
        await lab.run(6)
        await lab.shows(6, "ToolDenied")
        await lab.answer(6, "y")
        await lab.shows(6, re.compile(r"\blate\b"))
    assert server.arguments == [{}, {"n": 1}, {}]
