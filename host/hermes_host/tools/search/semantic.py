"""Scores how similar each tool is to a query, with a sentence model that runs on threads."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakKeyDictionary

from hermes_host.config.models import SearchConfig
from hermes_host.errors import HostError
from hermes_host.tools.inventory import Inventory
from hermes_stubs.search import passage
from hermes_stubs.spec import HOST, ToolId
from hermes_stubs.text import one_line, shorten

if TYPE_CHECKING:
    from hermes_host.tools.search.sentence_model import SentenceModel, Vectors

T = TypeVar("T")

VECTORS_FILE = "search-vectors-1.sqlite3"
_WEIGHTS, _TOKENIZER = ("onnx/model_quantized.onnx", "onnx/model.onnx"), "tokenizer.json"
_PACKAGES = ("huggingface_hub", "numpy", "onnxruntime", "tokenizers")

_Indexed = tuple["SentenceModel", "Vectors"]


class SemanticRanker:
    """Makes the vectors of each inventory in the background, and compares queries with them."""

    def __init__(self) -> None:
        self._jobs = WeakKeyDictionary[Inventory, Future[_Indexed | str]]()
        self._loaded: tuple[SearchConfig, SentenceModel] | None = None
        self._indexing = threading.Lock()
        self._in_native_code = threading.Lock()
        self._is_closed = False

    def begin(self, inventory: Inventory) -> "Future[_Indexed | str] | None":
        """Start to index the inventory, unless that has begun. Return None if no model is set.

        The future gives the model and the vectors, or a warning that says why there are none.
        """
        if inventory.config.code_execution.search.model is None:
            return None
        if (job := self._jobs.get(inventory)) is None:
            job = self._jobs[inventory] = Future()
            job.set_running_or_notify_cancel()
            # The thread is a daemon, so that a download does not keep the program from ending.
            threading.Thread(target=self._index, args=(inventory, job), daemon=True).start()
        return job

    def problem(self, inventory: Inventory) -> str | None:
        """Return the warning that says why indexing failed, if it did."""
        job = self._jobs.get(inventory)
        found = job.result() if job and job.done() else None
        return found if isinstance(found, str) else None

    async def ready(self, inventory: Inventory, patience: float | None = None) -> _Indexed | None:
        """Wait up to `patience` seconds for the model and the vectors, and return them or None."""
        job = self.begin(inventory)
        if job and not job.done():
            with suppress(TimeoutError):
                await asyncio.wait_for(asyncio.wrap_future(job), patience)
        found = job.result() if job and job.done() else None
        return None if isinstance(found, str) else found

    async def similarities(
        self, query: str, inventory: Inventory, patience: float
    ) -> dict[ToolId, float] | None:
        """Return each tool's similarity to the query, or None if only words can be searched now."""
        if not query.strip() or not inventory.tools:
            return None
        found = await self.ready(inventory, patience)
        if found is None:
            return None
        model, vectors = found
        # The `@` operator is avoided, because its threads keep spinning after it has finished.
        scores = await asyncio.to_thread(lambda: (vectors * model.vector(query)).sum(1).tolist())
        return dict(zip(inventory.tools, scores, strict=True))

    async def close(self) -> None:
        """Stop indexing and wait, since Python aborts at exit if a thread is in the model."""
        self._is_closed = True
        if self._in_native_code.locked():
            await asyncio.to_thread(self._in_native_code.acquire)
            self._in_native_code.release()

    def _index(self, inventory: Inventory, job: "Future[_Indexed | str]") -> None:
        config = inventory.config
        try:
            with self._indexing:
                model = self._model(config.code_execution.search)
                texts = _passages(inventory)
                file = config.state_folder / VECTORS_FILE
                vectors = model.vectors(
                    texts, file, lambda text: self._natively(model.vector, text)
                )
            job.set_result((model, vectors))
        except Exception as error:  # These libraries raise plain Exception too.
            why = shorten(one_line(str(error)), 300).removesuffix(".")
            key = "code_execution.search.model"
            job.set_result(f"Tools are searched by words alone: {key} cannot be used. {why}.")

    def _model(self, settings: SearchConfig) -> "SentenceModel":
        if self._loaded is None or self._loaded[0] != settings:
            if not all(map(find_spec, _PACKAGES)):
                raise HostError("Install the extra, as in pip install '.[search]'")
            self._loaded = settings, self._natively(_load, *_files_of(settings))
        return self._loaded[1]

    def _natively(self, work: Callable[..., T], *arguments: Any) -> T:
        with self._in_native_code:
            if self._is_closed:
                raise HostError("The host has closed")
            return work(*arguments)


def _passages(inventory: Inventory) -> list[str]:
    """Return each tool's text.

    A lone server's name is left out, as it would make them all alike.
    """
    has_several = len(inventory.listings.keys() - {HOST}) > 1
    return [
        passage(id.server if has_several else "", id.tool, tool.spec.description)
        for id, tool in inventory.tools.items()
    ]


def _load(weights: Path, tokenizer: Path) -> "SentenceModel":
    from hermes_host.tools.search.sentence_model import SentenceModel

    return SentenceModel(weights, tokenizer)


def _files_of(settings: SearchConfig) -> tuple[Path, Path]:
    name = str(settings.model)
    if settings.is_a_folder:
        folder = Path(name).expanduser()
        found = [folder / each for each in _WEIGHTS if (folder / each).is_file()]
        if not (found and (folder / _TOKENIZER).is_file()):
            raise HostError(f"{folder} must hold {_TOKENIZER}, and {' or '.join(_WEIGHTS)}")
        return found[0], folder / _TOKENIZER
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    # Files that were downloaded before are used as they are, so that a start needs no network.
    for is_local in (True, False):
        for weights in _WEIGHTS:
            with suppress(EntryNotFoundError):
                files = (weights, _TOKENIZER)
                paths = [Path(hf_hub_download(name, f, local_files_only=is_local)) for f in files]
                return paths[0], paths[1]
    raise HostError(
        f"The hub cannot be reached, or {name} lacks {_TOKENIZER} or {_WEIGHTS[1]}. "
        "A folder that has them will do too"
    )
