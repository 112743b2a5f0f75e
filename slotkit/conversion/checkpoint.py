"""Reading other people's checkpoints, with nothing in them executed."""

import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from slotkit._utils.errors import SlotkitError, reason_of
from slotkit.parts.records import Tensors
from slotkit.pretrained import is_safetensors


class Checkpoint:
    """The tensors of a file, for a converter to take. Those left untaken stop the conversion.

    Names are dotted paths through the file's dicts and lists. A `module` is the start of such a
    name, up to a dot, or a whole name.

    Attributes:
        tensors: Those not yet taken or dropped.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self.tensors: Tensors = dict(_tensors_in(_read(path)))
        except Exception as error:  # a damaged pickle fails in many ways
            # torch wraps its reason in advice to load the file unsafely.
            reason = reason_of(error.__context__ or error).partition(". ")[0]
            raise SlotkitError(
                f"Cannot read {path} as plain weights ({reason}). It must be a safetensors file, "
                "or a dict of tensors from torch.save."
            ) from error

    def enter(self, landmark: str) -> None:
        """Keep only the model that has a tensor named `landmark`, with names that start there.

        This drops what a trainer saves beside the model, such as its optimiser's state.
        """
        ending = f".{landmark}"
        homes = [key.removesuffix(landmark) for key in self.tensors if f".{key}".endswith(ending)]
        if not homes:
            raise self._lacks(landmark)
        if homes[1:]:
            raise SlotkitError(
                f"{self.path} holds several models: {', '.join(h[:-1] or 'its top' for h in homes)}"
                ". Save the one to convert in a file of its own."
            )
        self.tensors = self.move({homes[0][:-1]: ""}) if homes[0] else self.tensors

    def has(self, module: str) -> bool:
        """Whether any tensor of `module` is left."""
        return bool(self._names(module))

    def shape(self, name: str) -> torch.Size:
        """The shape of a tensor, which stays in place."""
        if name not in self.tensors:
            raise self._lacks(name)
        return self.tensors[name].shape

    def count(self, module: str) -> int:
        """How many children with weights `module` has, such as the blocks in a list."""
        return len({name[len(module) + 1 :].split(".")[0] for name in self._names(module)})

    def take(self, name: str) -> Tensor:
        """Remove a tensor and give it."""
        self.shape(name)
        return self.tensors.pop(name)

    def move(self, modules: Mapping[str, str]) -> Tensors:
        """Take each module's tensors, in order, with its name replaced by the new one."""
        moved = {}
        for old, new in modules.items():
            for name in self._names(old) or [old]:
                moved[(new + name.removeprefix(old)).lstrip(".")] = self.take(name)
        return moved

    def drop(self, *modules: str) -> None:
        """Pass over these modules' tensors, if there are any."""
        for module in modules:
            for name in self._names(module):
                del self.tensors[name]

    def _names(self, module: str) -> list[str]:
        return [name for name in self.tensors if f"{name}.".startswith(f"{module}.")]

    def _lacks(self, name: str) -> SlotkitError:
        return SlotkitError(
            f"{self.path} has no tensor {name}, so it is not the kind of checkpoint that this "
            "converter reads. See: slotkit list converter"
        )


class _Inert:
    """Stands in for each class and function that a pickle names and torch does not trust."""

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


def _read(path: Path) -> Any:
    if is_safetensors(path):
        return safetensors.torch.load_file(path)
    serialization = torch.serialization
    names = serialization.get_unsafe_globals_in_checkpoint(path) if zipfile.is_zipfile(path) else []
    with serialization.safe_globals([(_Inert, name) for name in names]), path.open("rb") as file:
        return torch.load(file, map_location="cpu", weights_only=True)


def _tensors_in(content: Any, *path: str) -> Iterator[tuple[str, Tensor]]:
    if isinstance(content, Tensor):
        yield ".".join(path), content.detach()
    elif isinstance(content, Mapping | list | tuple):
        for key, item in content.items() if isinstance(content, Mapping) else enumerate(content):
            yield from _tensors_in(item, *path, str(key))
