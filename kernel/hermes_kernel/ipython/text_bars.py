"""Has tqdm draw text. In any ipykernel it would draw a widget, which no agent can see."""

from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType


class TextBars(MetaPathFinder, Loader):
    def find_spec(self, fullname: str, *_: object, **__: object) -> ModuleSpec | None:
        is_for_widgets = fullname in ("tqdm.autonotebook", "tqdm.notebook")
        return ModuleSpec(fullname, self) if is_for_widgets else None

    def exec_module(self, module: ModuleType) -> None:
        text = import_module("tqdm.std")
        vars(module).update(
            tqdm=text.tqdm, trange=text.trange, tqdm_notebook=text.tqdm, tnrange=text.trange
        )
