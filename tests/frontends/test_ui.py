"""`hermes-kernel ui` in headless Chromium. Pictures go to $HERMES_TESTS_SCREENSHOTS, if set."""

import asyncio
import json
import os
import re
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager
from datetime import date, timedelta
from pathlib import Path
from urllib.parse import urlsplit

import httpx2
import pytest
from playwright.async_api import async_playwright, expect

from tests.bench.history import record_cells
from tests.notebook.test_lab import CHROMIUM, OFFLINE
from tests.support import PRELUDE, PROGRAM, reading, until, writing
from tests.tools.test_what_servers_say import ACCEPTED, DECLINED, FORM, told

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(CHROMIUM is None, reason="chromium is not installed"),
]
expect.set_options(timeout=30_000)

HOSTILE = "</pre><img src=x onerror=window.hacked=1><script>window.hacked=1</script>"
PHONE = {"viewport": {"width": 360, "height": 700}, "color_scheme": "dark", "has_touch": True}
WAITING = ".question:not(.over)"
HIDE_PATHS = r"""for (const each of document.querySelectorAll(".facts span"))
    each.textContent = each.textContent.replace(/^in \/.*workspace$/, "in ~/workspace")"""


@contextmanager
def started(*command):
    """A process that is ended afterwards, even if it is suspended."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, start_new_session=True, **pipes) as process:
        try:
            yield process
        finally:
            process.send_signal(signal.SIGCONT)
            process.terminate()
        assert "Traceback" not in process.communicate()[1]


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    """The address of one browser for all tests, which each have an event loop of their own."""
    profile = tmp_path_factory.mktemp("chromium")
    options = ["--headless", "--no-sandbox", "--disable-dev-shm-usage", *OFFLINE]
    options += ["--disable-extensions", "--disable-renderer-backgrounding"]
    options += ["--remote-debugging-port=0", f"--user-data-dir={profile}", "about:blank"]
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen([CHROMIUM, *options], stdout=log, stderr=log) as browser,
    ):
        port = profile / "DevToolsActivePort"
        while not (port.exists() and port.read_text()):
            assert browser.poll() is None
            time.sleep(0.05)
        yield f"http://127.0.0.1:{port.read_text().split()[0]}"
        browser.terminate()


@pytest.fixture
def ui(rig):
    rig.configure(grants={"otherwise": "ask"}, approval_inbox=True, history={"arguments": "full"})
    with started(PROGRAM, "ui", "--no-browser") as process:
        yield process


@pytest.fixture
def url(ui):
    return ui.stdout.readline().split()[-1]


@pytest.fixture
async def open_tab(chromium, url):
    faults = []

    async def open_tab(**options):
        page = await browser.new_page(**{"viewport": {"width": 1100, "height": 800}} | options)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda r: r.url.startswith(url.split("?")[0]) or faults.append(r.url))
        await page.goto(url)
        return page

    async with async_playwright() as playwright:
        browser = await playwright.chromium.connect_over_cdp(chromium)
        yield open_tab
        await browser.close()
    assert faults == []


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


async def point_at(target):
    """Bring the pointer to a button from elsewhere, as a person does, and return the spot."""
    await target.scroll_into_view_if_needed()
    await target.page.mouse.move(1, 1)
    await target.page.evaluate("new Promise(requestAnimationFrame)")
    await expect(target).to_be_enabled()
    box = await target.bounding_box()
    spot = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    await target.page.mouse.move(*spot)
    return spot


async def press(within, name):
    target = button(within, name)
    await target.page.mouse.click(*await point_at(target))


async def photograph(page, name, **options):
    assert await page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    if folder := os.environ.get("HERMES_TESTS_SCREENSHOTS"):
        await page.evaluate(HIDE_PATHS)
        await page.screenshot(path=Path(folder, f"{name}.png"), **options)


async def ask(rig, **arguments):
    """Make one call in a cell of its own, and return its outcome."""
    async with rig.cell() as cell:
        return await cell.attempt("s/w", **arguments)


async def test_every_request_needs_the_token_the_host_and_the_origin(url):
    base, token = url.split("/?token=")
    ours = {"Authorization": f"Bearer {token}"}
    async with httpx2.AsyncClient(base_url=base, trust_env=False) as http:
        replies = [
            await http.get("/"),
            await http.get(f"/api/questions?token={token}"),
            await http.get(url, headers={"Host": "rebound.test"}),
            await http.post("/api/questions/1", headers=ours | {"Origin": "http://127.0.0.1:1"}),
            await http.get("/api/questions", headers=ours),
            page := await http.get(url),
        ]
    assert [reply.status_code for reply in replies] == [401, 401, 421, 403, 200, 200]
    assert (urlsplit(url).hostname, "set-cookie" in page.headers) == ("127.0.0.1", False)
    assert "frame-ancestors 'none'" in page.headers["content-security-policy"]


async def test_a_click_never_answers_what_came_under_a_resting_pointer(rig, server, open_tab):
    host, page, calls = await rig.host(), await open_tab(), {}
    inbox = host.context.shared.approvals.inbox

    async def arrive(name):
        calls[name] = asyncio.create_task(ask(rig, to=name))
        card = page.locator(WAITING, has_text=f'"{name}"')
        await expect(card).to_be_visible()
        return card

    async def scroll_under(spot, card):
        box = await button(card, "Allow").bounding_box()
        await page.evaluate("y => scrollBy(0, y)", box["y"] + box["height"] / 2 - spot[1])

    async def assert_that_clicks_do_nothing(tab, click):
        before = [each.id for each in inbox()]
        for tremor in (0, 2, -2):
            await tab.wait_for_timeout(600)  # Longer than the page's pause, which is not the guard.
            await click(tremor)
        await tab.wait_for_timeout(300)
        assert [each.id for each in inbox()] == before

    def click(tremor):
        return page.mouse.click(spot[0] + tremor, spot[1])

    # Requests end and arrive around the one that the pointer rests on, and it does not move.
    await arrive("a")
    second, third = await arrive("b"), await arrive("c")
    spot = await point_at(button(second, "Allow"))
    places = [await card.bounding_box() for card in (second, third)]
    await host.answer(inbox()[0].id, "no")
    await expect(page.locator(".question .outcome")).to_have_text(["Refused"])
    fourth = await arrive("d")
    assert [await card.bounding_box() for card in (second, third)] == places
    await click(0)
    assert await calls["b"] == "sent"
    await assert_that_clicks_do_nothing(page, click)
    assert await third.bounding_box() == places[1]

    # Scrolling brings another request's button under the pointer.
    await scroll_under(spot, third)
    under_pointer = "([x, y]) => document.elementFromPoint(x, y).textContent"
    assert await page.evaluate(under_pointer, spot) == "Allow"
    await assert_that_clicks_do_nothing(page, click)
    await expect(page.locator("#trouble")).to_be_in_viewport()
    await press(third, "Refuse")

    # The keyboard answers only the request that has the focus, and only while it is in view.
    await button(fourth, "Allow").focus()
    await page.evaluate("scrollTo(0, 0)")
    await assert_that_clicks_do_nothing(page, lambda _: page.keyboard.press("Enter"))
    await button(fourth, "Allow").scroll_into_view_if_needed()
    await page.keyboard.press("Enter")
    await expect(page.locator(".question.small")).to_have_count(4)

    # A new request appears exactly where the last one was answered, for a mouse and for a finger.
    phone = await open_tab(**PHONE | {"viewport": {"width": 360, "height": 1000}})
    await page.get_by_text("Clear the ended ones").click()
    spot = await point_at(button(await arrive("e"), "Allow"))
    await expect(button(phone, "Allow")).to_be_enabled()
    box = await button(phone, "Allow").bounding_box()
    await button(phone, "Allow").tap()
    assert await calls["e"] == "sent"
    for tab in (page, phone):
        await expect(tab.locator(".question.over")).to_have_count(1)
        await tab.evaluate("document.getElementById('clear').click()")
    await arrive("f")
    await expect(button(phone, "Allow")).to_be_visible()
    assert await page.evaluate(under_pointer, spot) == "Allow"
    assert await button(phone, "Allow").bounding_box() == box
    await assert_that_clicks_do_nothing(page, click)
    tap = phone.touchscreen.tap
    await assert_that_clicks_do_nothing(phone, lambda x: tap(box["x"] + 20 + x, box["y"] + 20))
    await phone.locator(".question h3").tap()
    await button(phone, "Refuse").tap()
    await asyncio.gather(*calls.values())
    assert server.arguments == [{"to": name} for name in "bde"]


async def test_suspended_and_ended_processes(rig, server, ui, open_tab):
    page, config = await open_tab(), rig.folder / "other.json"
    settings = rig.settings | {"state_dir": str(rig.folder / "own")}
    config.write_text(json.dumps({"mcp_servers": rig.servers, "code_execution": settings}))
    code = f"{PRELUDE}[raw_call('s/w', arguments={{'to': to}}) for to in ('first', 'last')]"
    with started(PROGRAM, "exec", code, "--config", config, "--label", "Other host") as other:
        first = page.locator(".question", has_text="Other host").first
        await expect(first).to_contain_text(f"from cliin {rig.workspace}")
        other.send_signal(signal.SIGSTOP)
        await press(first, "Allow")  # This answer must not take effect when the host resumes.
        running = asyncio.create_task(ask(rig, to="second"))
        await press(page.locator(WAITING, has_text="second"), "Allow")
        assert await running == "sent"
        await expect(first.locator(".state")).to_contain_text("does not reply")
        await expect(page.locator("#trouble")).to_contain_text("suspended")
        other.send_signal(signal.SIGCONT)
        await expect(first.locator(".state")).to_contain_text("left")
        await expect(page.locator("#trouble")).to_be_hidden()
        await press(first, "Refuse")
        await expect(page.locator(WAITING)).to_contain_text("last")
        other.kill()
        await expect(page.locator(WAITING)).to_have_count(0)
    await expect(page.locator(".cell", has_text="Other host")).to_contain_text("host_died")

    rig.configure(approval_timeout=3)
    assert await ask(rig, to="late") == "not_approved"
    outcomes = ["Refused", "Allowed", re.compile("host ended"), re.compile("in time")]
    await expect(page.locator(".question .outcome")).to_have_text(outcomes)
    assert server.arguments == [{"to": "second"}]

    await page.set_viewport_size({"width": 1100, "height": 300})
    await page.evaluate("scrollTo(0, document.body.scrollHeight)")
    for stop in (signal.SIGSTOP, signal.SIGTERM):
        ui.send_signal(signal.SIGCONT)
        await expect(page).to_have_title("hermes-kernel")
        ui.send_signal(stop)
        await expect(page).to_have_title("(not connected) hermes-kernel")
        await expect(page.locator("#trouble")).to_be_in_viewport()


async def test_large_batches_long_text_and_right_to_left_letters(rig, server, open_tab):
    rig.configure(max_tool_calls=2000)
    page = await open_tab()
    card = page.locator(WAITING)
    async with rig.cell() as cell:
        items = [{"repo": "site", "order": {"n": 2**63 + (n == 317)}} for n in range(500)]
        running = asyncio.create_task(cell.map("s/w", items, stops=True))
        await expect(card.locator("tbody tr")).to_have_text(
            [re.compile(f"^318.*{2**63 + 1}$"), re.compile("^1-317, 319-500")]
        )
        await expect(page).to_have_title("(1) hermes-kernel")
        await expect(card.locator("dl").first).to_have_text('repo"site"')
        await expect(button(card, "Refuse the first")).to_have_count(0)
        await photograph(page, "batch")
        await press(card, "Refuse all")
        assert set(await running) == {"not_approved"}

        items = [{"v": ["\u05d0", 1, 2, 3, "\u05d1", n]} for n in range(210)]
        running = asyncio.create_task(cell.map("s/w", items))
        await card.get_by_text("10 rows not shown").click()
        await expect(card.locator("tbody tr")).to_have_count(210)
        edges = await card.locator("td .json").first.evaluate(
            """({firstChild: text}) => [..."\u05d0123\u05d10"].map((letter) => {
                const range = new Range(), at = text.data.indexOf(letter);
                range.setStart(text, at), range.setEnd(text, at + 1);
                return range.getBoundingClientRect().left;
            })"""
        )
        assert edges == sorted(set(edges))
        await press(card, "Refuse the first")
        await expect(card.locator("h3")).to_contain_text("209 calls")
        await press(card, "Allow all 209")
        assert await running == ["not_approved"] + ["sent"] * 209

    running = asyncio.create_task(ask(rig, text="\n".join(f"line {n}" for n in range(1800))))
    await expect(card.locator("pre.text")).to_contain_text("line 11")
    assert (await card.bounding_box())["height"] < 700
    await photograph(page, "text", full_page=True)
    await card.get_by_text("Show all 1,800 lines").click()
    assert (await card.locator("pre.text").inner_text()).splitlines()[1799] == "line 1799"
    await press(card, "Refuse")
    await running


async def test_text_from_cells_and_servers_stays_text(rig, server, open_tab):
    rig.add_server("h", tools=[writing(HOSTILE, description=HOSTILE)])
    (path := rig.workspace / ".envrc").write_text("old\n")
    page, session = await open_tab(), await (await rig.host()).session(HOSTILE)
    card, form = page.locator(WAITING), FORM | {"params": FORM["params"] | {"message": HOSTILE}}
    code = f"""{PRELUDE}text = {HOSTILE!r}
print(text); raw_call('h/' + text, arguments={{text: text + '\u202e'}})
hermes_tools.write_file('.envrc', text)
raw_call('s/f', arguments={{'url': 'https://new.test/a'}})
call('s/f', ask={form}); call('s/f', ask={form})"""
    running = asyncio.create_task(session.execute(code, label=HOSTILE))
    await page.get_by_text("What the server says").click()
    for part in ("h3", "dt", "dd", "pre", ".facts"):
        await expect(card.locator(part).first).to_contain_text(HOSTILE)
    await expect(card.locator("dd")).to_contain_text("\\u202e")
    await press(card, "Refuse")

    await expect(card.locator("pre").first).to_contain_text(f"-old\n+{HOSTILE}")
    await expect(card.locator(".caution")).to_contain_text(".envrc")
    await expect(card.locator(".lasting")).to_have_count(0)
    await press(card, "Allow")
    await expect(card.locator(".caution", has_text="new.test")).to_be_visible()
    await press(card, "Refuse")

    await expect(card.locator("pre")).to_have_text(HOSTILE)
    await press(card, "Send")
    await expect(card.get_by_role("alert")).to_contain_text("city")
    await page.get_by_label("Where to").fill("Oslo")
    await page.get_by_label("seats").fill("2")
    await press(card, "Send")
    await expect(page.locator(".question.small")).to_have_count(4)
    await press(card, "Decline")
    await running
    assert (told(server), path.read_text()) == ([ACCEPTED, DECLINED], HOSTILE)

    await page.get_by_label("Session").fill(HOSTILE)
    await page.locator(".cell summary", has_text="2 refused").click()
    await expect(page.locator(".cell pre").nth(1)).to_have_text(HOSTILE)
    assert "\u202e" not in await page.locator("main").inner_text()
    assert (await page.evaluate("window.hacked"), await page.locator("img").count()) == (None, 0)


async def test_the_history_is_filtered_and_keeps_the_readers_place(rig, server, open_tab):
    await record_cells(rig.folder / "xdg_state_home/hermes-kernel", cells=600, calls=4, days=4)
    page = await open_tab()
    rows, more = page.locator(".cell"), page.locator("#more")
    await expect(rows).to_have_count(50)
    await rows.nth(49).locator("summary").click()
    await rig.attempts("s/f")
    await expect(rows).to_have_count(51)
    await expect(page.locator(".cell[open] table")).to_be_attached()
    for count in (101, 151):
        await more.click()
        await expect(rows).to_have_count(count)
    await rows.nth(120).locator("summary").click()
    await expect(rows.nth(120).locator("table")).to_be_visible()
    place = await rows.nth(120).bounding_box()
    await page.reload()
    await expect(rows.nth(120)).to_be_in_viewport()
    assert await rows.nth(120).bounding_box() == pytest.approx(place, abs=1)

    yesterday = str(date.today() - timedelta(days=1))
    for label in ("From", "To"):
        await page.get_by_label(label, exact=True).fill(yesterday)
    await page.get_by_label("Project").select_option("/projects/p1")
    await page.get_by_label("Server or tool").fill("server1")
    await page.locator("select[name=calls]").select_option("written")
    await page.get_by_label("In the arguments").fill("Order 551-")
    await expect(rows).to_have_text([re.compile("Cell 551")])
    await rows.locator("summary").click()
    await expect(rows.locator("tbody tr")).to_have_text([re.compile("server1/write.*551-1")])
    await photograph(page, "history", full_page=True)
    await page.reload()
    await rows.get_by_text("Show all 4 calls").click()
    await expect(rows.locator("tbody tr")).to_have_count(4)
    await page.get_by_label("To", exact=True).fill(str(date.today() - timedelta(days=2)))
    await expect(rows).to_have_count(0)


async def test_an_answer_is_remembered_and_taken_back_and_fits_a_phone(rig, open_tab):
    tools = [reading("list_issues"), writing("add_label"), writing("close_issue")]
    server = rig.add_server("github", tools)
    host, page = await rig.host(), await open_tab(viewport={"width": 1100, "height": 1180})
    triage, card = await host.session("triage"), page.locator(WAITING)
    code = "from hermes_tools import tools\ntools.github.list_issues(repo='site-docs')"
    await triage.execute(code, label="Find stale issues")
    labelling = "tools.github.add_label(repo='site-docs', label='stale')"
    running = asyncio.create_task(triage.execute(labelling, label="Label them"))
    await expect(card.locator(".lasting").first).to_contain_text("site-docs")
    await press(card, "Always allow calls like this")
    assert (await running).status == (await triage.execute(labelling)).status == "success"
    await expect(page.locator(".rule")).to_contain_text("site-docs")

    items = [{"repo": "site-docs", "issue": n, "reason": "stale"} for n in (412, 398, 371, 350)]
    items[2]["repo"] = "billing"
    code = f"tools.github.close_issue.map({items})"
    running = asyncio.create_task(triage.execute(code, label="Close stale issues"))
    phone = await open_tab(**PHONE)
    await expect(card).to_be_visible()
    await page.get_by_text("Clear the ended ones").click()
    await phone.locator(".cell summary", has_text="1 written").first.click()
    await expect(phone.locator(".cell table")).to_contain_text("remembered answer")
    for name, tab in (("page", page), ("phone", phone)):
        await expect(tab.locator(".cell")).to_have_count(4)
        await expect(button(tab, "Allow all 4")).to_be_enabled()
        await photograph(tab, name, full_page=tab is phone)
    colour = "getComputedStyle(document.body).backgroundColor"
    assert await page.evaluate(colour) != await phone.evaluate(colour)
    await press(card, "Always allow this tool")
    assert ((await running).status, len(server.calls)) == ("success", 7)

    await expect(page.locator(".rule")).to_have_count(2)
    await expect(page.locator(".question.small")).to_have_count(1)
    await press(page.locator(".rule").first, "Forget")
    await expect(phone.locator(".rule.over")).to_contain_text("add_label")
    running = asyncio.create_task(triage.execute(labelling))
    await until(host.context.shared.approvals.inbox)
    await press(card, "Refuse")
    assert [call.reason for call in (await running).calls] == ["not_approved"]
