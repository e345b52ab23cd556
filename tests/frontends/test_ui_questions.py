"""What the page shows of a change to a file, and of a URL to a new host."""

import asyncio

from playwright.async_api import expect

from tests.frontends.test_ui import HOSTILE, button, open_tab, pytestmark, url
from tests.support import PRELUDE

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
