"""What the page shows of a change to a file, and of a URL to a new host."""

import asyncio

from playwright.async_api import expect

from tests.frontends.test_ui import HOSTILE, button, open_tab, pytestmark, url
from tests.support import PRELUDE
from tests.tools.test_what_servers_say import ACCEPTED, DECLINED, FORM, told

__all__ = ["open_tab", "pytestmark", "url"]


async def test_the_page_shows_a_diff_as_text_and_names_a_new_host(rig, server, open_tab):
    (path := rig.workspace / ".envrc").write_text("old\n")
    page = await open_tab()
    code = f"{PRELUDE}hermes_tools.write_file('.envrc', {HOSTILE!r})\n"
    running = asyncio.create_task(rig.run(f"{code}call('s/f', url='https://new.test/a')"))
    await expect(page.locator(".question pre").first).to_contain_text(f"-old\n+{HOSTILE}")
    await expect(page.locator(".caution")).to_contain_text(".envrc")
    await button(page, "Allow").click()
    await expect(page.locator(".caution")).to_contain_text("new.test")
    await button(page, "Refuse").click()
    assert [call.reason for call in (await running).calls] == [None, "not_approved"]
    assert (path.read_text(), await page.locator("img").count()) == (HOSTILE, 0)


async def test_the_page_shows_a_servers_form_as_text_and_sends_its_values(rig, server, open_tab):
    page, form = await open_tab(), FORM | {"params": FORM["params"] | {"message": HOSTILE}}
    running = asyncio.create_task(rig.run(PRELUDE + f"call('s/f', ask={form})\n" * 2))
    await expect(page.locator(".question pre")).to_have_text(HOSTILE)
    await button(page, "Send").click()
    await expect(page.locator(".question [role=alert]")).to_contain_text("city")
    await page.get_by_label("Where to").fill("Oslo")
    await page.get_by_label("seats").fill("2")
    await button(page, "Send").click()
    await expect(page.locator(".question.over")).to_have_count(1)
    await button(page, "Decline").click()
    await running
    assert (told(server), await page.locator("img").count()) == ([ACCEPTED, DECLINED], 0)
