"""What a person does to the remembered answers: forgets some, or damages their file."""

import asyncio
import fcntl
import json
import os
import time
from collections import defaultdict

from hermes_host import HostError


class RememberedStore:
    """One thing is done at a time, since `forget` cannot see the rules of a damaged file."""

    def __init__(self, folder, log):
        self._state, self._log = folder / "state", log
        self._work = None

    def forget(self, host, chance):
        return self._start(self._forget, host, chance)

    def damage(self, chance):
        return bool(self._files()) and self._start(self._damage, chance)

    async def ended(self):
        if self._work is not None:
            await self._work

    def _start(self, work, *arguments):
        if self._work is not None and not self._work.done():
            return False
        self._work = asyncio.create_task(work(*arguments))
        return True

    def _files(self):
        return sorted(self._state.glob("identities/*/remembered.json")) + (
            [*self._state.glob("remembered.json")] * 4
        )

    async def _forget(self, host, chance):
        """All the rules of some tools go, so the judge needs none of the host's ids."""
        at, rules = time.monotonic(), defaultdict(list)
        for rule in await host.remembered():
            rules[rule.identity, f"{rule.server}/{rule.tool}"].append(rule.id)
        for (identity, tool), ids in rules.items():
            if chance.random() < 0.3:
                is_whole = True
                try:
                    for each in ids:
                        await host.forget(each)
                except HostError:  # The disk is full.
                    is_whole = False
                facts = {"identity": identity, "tool": tool, "is_whole": is_whole}
                self._log("forgotten", at=at, done=time.monotonic(), **facts)

    async def _damage(self, chance):
        """One byte changes in place, which a full disk allows too."""
        path = chance.choice(self._files())
        with path.with_suffix(".lock").open("rb") as lock:
            await asyncio.to_thread(fcntl.flock, lock, fcntl.LOCK_EX)
            whole, at = path.read_bytes(), time.monotonic()
            if not (rules := json.loads(whole)["rules"]):
                return
            _set_first_byte(path, b"#")
        facts = {"identity": rules[0]["identity"], "at": at, "sure_from": time.monotonic()}
        await asyncio.sleep(chance.uniform(0.3, 2))
        facts |= {"is_kept": path.read_bytes() == b"#" + whole[1:], "sure_until": time.monotonic()}
        if chance.random() < 0.2:  # The other cure that the warning offers.
            path.unlink()
            times = {"at": facts["sure_until"], "done": time.monotonic()}
            self._log("forgotten", identity=facts["identity"], tool=None, is_whole=True, **times)
        else:
            _set_first_byte(path, whole[:1])
        self._log("damage", **facts, done=time.monotonic())


def _set_first_byte(path, byte):
    with path.open("r+b") as file:
        file.write(byte)
    os.utime(path, ns=(time.time_ns(), time.time_ns()))
