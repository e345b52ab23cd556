"""All the sessions of one host."""

import asyncio
import secrets
from contextlib import ExitStack

from hermes_host.cells.context import HostContext, SessionContext
from hermes_host.cells.request import Owner
from hermes_host.config.scope import SessionScope
from hermes_host.errors import SessionError
from hermes_host.kernels.slots import Slots
from hermes_host.launchers.base import KernelOptions
from hermes_host.sessions.runner import Runner
from hermes_host.sessions.session import Session
from hermes_host.storage import identities
from hermes_host.storage.names import NameLock

MAX_SESSIONS = 512
"""The limit for each identity, so that one user cannot use up the sessions of all."""
MAX_NAME_LENGTH = 128


class Pool:
    """Opens, finds and closes sessions, including the temporary session of each one-shot run."""

    def __init__(self, context: HostContext) -> None:
        self._context = context
        self._slots = Slots(
            lambda: context.settings().max_session_kernels, context.shared.evictions
        )
        # Runs have their own slots, so that a run never evicts the kernel of an agent's session.
        self._run_slots = Slots(
            lambda: context.settings().max_session_kernels, context.shared.evictions
        )
        self._sessions: dict[str | None, dict[Session, bool]] = {}
        """Each identity's sessions, each with whether it belongs to a run."""
        self._held_folders: dict[str | None, ExitStack] = {}
        self.being_erased: dict[str | None, asyncio.Future[None]] = {}
        """The identities that may open no session now, each with the work of erasing it."""
        self._is_closed = False

    @property
    def sessions(self) -> list[Session]:
        """The sessions of all identities, without those of runs."""
        return [s for own in self._sessions.values() for s, is_run in own.items() if not is_run]

    def of(self, identity: str | None) -> list[Session]:
        """Return the sessions of one identity, including those of its runs."""
        return list(self._sessions.get(identity, ()))

    async def find(self, name: str | None, scope: SessionScope) -> Session | None:
        """Return the open session with this name, if any.

        If it is closing or being erased, wait until it has gone.
        """
        while True:
            await self.wait_while_erasing(scope.identity)
            if (found := self._named(name, scope.identity)) is None or not found.is_closing:
                break
            await found.close()
        if found and scope.workspace and scope.workspace.resolve() != found.workspace.resolve():
            raise SessionError(
                f"The session {name!r} is open in another workspace. Close it, or use another name."
            )
        return found

    async def wait_while_erasing(self, identity: str | None) -> None:
        while (erasing := self.being_erased.get(identity)) is not None:
            await asyncio.wait([erasing])

    def open(
        self, name: str | None, options: KernelOptions, context: SessionContext | None = None
    ) -> Session:
        return self._add(self._runner(name, options, context))

    def for_run(self, options: KernelOptions, within: HostContext | None = None) -> Session:
        context = (within or self._context).for_session(SessionScope())
        return self._add(self._runner(None, options, context, is_run=True))

    def new_like(self, model: Session, name: str | None) -> Session:
        """Open an empty session with the settings of `model`, under a name that is not in use."""
        if not self._named(name, model.identity):
            runner = self._runner(name, model.options, model.context.copy())
            if not runner.supervisor.checkpoint.is_saved:
                return self._add(runner)
            runner.supervisor.checkpoint.close()
        raise SessionError(f"The session {name!r} exists already. Choose another name.")

    def forget(self, session: Session) -> None:
        del self._sessions[session.identity][session]
        if not self._sessions[session.identity]:
            del self._sessions[session.identity]
            if session.identity is not None:
                self._held_folders.pop(session.identity).close()

    async def close(self) -> None:
        self._is_closed = True
        await asyncio.gather(*(s.close() for own in self._sessions.values() for s in own))

    def _named(self, name: str | None, identity: str | None) -> Session | None:
        if name is None:
            return None
        if not (isinstance(name, str) and 0 < len(name) <= MAX_NAME_LENGTH and name.isprintable()):
            raise SessionError(f"A session's name has 1 to {MAX_NAME_LENGTH} printable characters.")
        return next((each for each in self._sessions.get(identity, ()) if each.name == name), None)

    def _add(self, runner: Runner) -> Session:
        session = Session(runner, self)
        if session.identity is not None and session.identity not in self._sessions:
            folder = runner.context.catalog.usable_config().own_folder
            self._held_folders[session.identity] = identities.hold(folder)
        self._sessions.setdefault(session.identity, {})[session] = runner.is_run
        return session

    def _runner(
        self,
        name: str | None,
        options: KernelOptions,
        context: SessionContext | None,
        *,
        is_run: bool = False,
    ) -> Runner:
        context = context or self._context.for_session(SessionScope())
        lock = None
        if self._is_closed:
            raise SessionError("The host is closing.")
        if context.identity in self.being_erased:
            raise SessionError("This identity is being erased. Try again when that is done.")
        if len(self._sessions.get(context.identity, ())) >= MAX_SESSIONS:
            raise SessionError(f"{MAX_SESSIONS} sessions are open. Reuse one, or close some.")
        if name is not None:
            folder = context.catalog.usable_config().own_folder
            lock = NameLock(folder, context.workspace()[0], name)
        slots = self._run_slots if is_run else self._slots
        owner = Owner(name or secrets.token_hex(4), name)
        return Runner(context, owner, options, slots, lock, is_run=is_run)
