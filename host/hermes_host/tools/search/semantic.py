"""How like a query each tool is, by a sentence model. All of the model's work is on threads."""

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
    def __init__(self) -> None:
        self._jobs = WeakKeyDictionary[Inventory, Future[_Indexed | str]]()
        self._loaded: tuple[SearchConfig, SentenceModel] | None = None
        self._indexing = threading.Lock()
        self._in_native_code = threading.Lock()
        self._is_closed = False

    def begin(self, inventory: Inventory) -> "Future[_Indexed | str] | None":
        """The vectors or why there are none, once that is known. None if no model is set."""
        if inventory.config.code_execution.search.model is None:
            return None
        if (job := self._jobs.get(inventory)) is None:
            job = self._jobs[inventory] = Future()
            job.set_running_or_notify_cancel()
            # A daemon, or a download would keep the program from ending.
            threading.Thread(target=self._index, args=(inventory, job), daemon=True).start()
        return job

    def problem(self, inventory: Inventory) -> str | None:
        job = self._jobs.get(inventory)
        return found if job and job.done() and isinstance(found := job.result(), str) else None

    async def ready(self, inventory: Inventory, patience: float | None = None) -> _Indexed | None:
        if (job := self.begin(inventory)) and not job.done():
            with suppress(TimeoutError):
                await asyncio.wait_for(asyncio.wrap_future(job), patience)
        return found if job and job.done() and not isinstance(found := job.result(), str) else None

    async def to(
        self, query: str, inventory: Inventory, patience: float
    ) -> dict[ToolId, float] | None:
        """None while words alone must answer."""
        if not (
            query.strip() and inventory.tools and (found := await self.ready(inventory, patience))
        ):
            return None
        model, vectors = found
        # Not `@`, whose own threads go on spinning after it.
        scores = await asyncio.to_thread(lambda: (vectors * model.vector(query)).sum(1).tolist())
        return dict(zip(inventory.tools, scores, strict=True))

    async def close(self) -> None:
        """Python aborts if it ends while a thread is in the model's code."""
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
    """A server's name that all tools have would only make them alike."""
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

    # What has been fetched is used as it is, so that a start needs no network.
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
