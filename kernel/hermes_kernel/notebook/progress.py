"""The progress bar of `.map`. It is plain HTML, so it needs no widgets and is saved as it ends."""

import html
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager

from IPython.display import publish_display_data

from hermes_kernel import calling
from hermes_kernel.channel import tickets

_REDRAW_SECONDS = 0.1


class _Bar:
    def __init__(self, name: str) -> None:
        self.total = self.done = self.failed = 0
        self._name = name
        self._id = uuid.uuid4().hex
        self._drawn: float | None = None

    def advance(self, failed: bool) -> None:
        self.done += 1
        self.failed += failed
        if time.monotonic() - (self._drawn or 0) >= _REDRAW_SECONDS:
            self.draw()

    def draw(self) -> None:
        text = f"{self._name}: {self.done} of {self.total}"
        if self.failed:
            text += f", {self.failed} failed"
        bar = f'<progress value="{self.done}" max="{self.total}"></progress>'
        bundle = {"text/plain": text, "text/html": f"{bar} <code>{html.escape(text)}</code>"}
        is_shown = self._drawn is not None
        self._drawn = time.monotonic()
        publish_display_data(bundle, transient={"display_id": self._id}, update=is_shown)


class Progress:
    """Shows one bar for each tool in a cell, so that many small batches do not fill the page."""

    def __init__(self) -> None:
        self._ticket: str | None = None
        self._bars: dict[str, _Bar] = {}

    @contextmanager
    def watch(self, name: str, total: int) -> Iterator[calling.Advance]:
        ticket = tickets.current.get()
        if ticket != self._ticket:
            self._ticket, self._bars = ticket, {}
        bar = self._bars.setdefault(name, _Bar(name))
        bar.total += total
        if total:
            bar.draw()
        try:
            yield bar.advance
        finally:
            if total:
                bar.draw()
