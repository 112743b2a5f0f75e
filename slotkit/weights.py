"""Saving, loading and hashing weights as safetensors files.

The weights of an unchanged `Frozen` module are not saved. A run records only their hash.
"""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import nn

from slotkit._utils.errors import SlotkitError
from slotkit._utils.files import write_atomically
from slotkit.layers import Frozen
from slotkit.parts.records import Tensors


def own_state(module: nn.Module) -> Tensors:
    """The weights that a run stores."""
    known = tuple(f"{name}." for name in unchanged_frozen(module))
    return {key: value for key, value in module.state_dict().items() if not key.startswith(known)}


def unchanged_frozen(module: nn.Module) -> dict[str, Frozen]:
    """By name, the `Frozen` modules that still hold the weights that they were made with."""
    modules = module.named_modules()
    return {name: m for name, m in modules if isinstance(m, Frozen) and m.digest == m.original}


def rehash_frozen(module: nn.Module) -> None:
    """Hash every `Frozen` module again, since torch does not track edits made through `.data`."""
    for frozen in module.modules():
        if isinstance(frozen, Frozen):
            frozen.rehash()


def renamed(tensors: Tensors, pieces: Mapping[str, str]) -> Tensors:
    for old, new in pieces.items():
        tensors = {key.replace(old, new, 1): value for key, value in tensors.items()}
    return tensors


def restore(module: nn.Module, saved: Tensors, source: Path, renames: Mapping[str, str]) -> None:
    """Load `saved` into `module`, and refuse weights whose names or shapes do not fit.

    `renames` are applied only if the names do not already fit. They do fit once a run of an older
    format has been resumed, since its weights are then saved under the new names.
    """
    wanted, present = own_state(module), module.state_dict()
    saved = saved if saved.keys() <= present.keys() else renamed(saved, renames)
    unfit = [key for key in saved if key in present and saved[key].shape != present[key].shape]
    unfit += wanted.keys() - saved.keys()
    if unfit := unfit or module.load_state_dict(saved, strict=False).unexpected_keys:
        key = min(unfit)
        there, here = (tuple(s[key].shape) if key in s else "absent" for s in (saved, present))
        raise SlotkitError(
            f"The {key.split('.')[0]} in {source} was trained with other settings: {key} is "
            f"{there} there, and {here} here. An override cannot change learned weights, "
            "such as the number of slots in a learned prior."
        )


def write(path: Path, tensors: Tensors, step: int | None = None) -> None:
    # Copied, since safetensors refuses views and tied weights.
    copies = {
        key: value.detach().cpu().clone(memory_format=torch.contiguous_format)
        for key, value in tensors.items()
    }
    metadata = None if step is None else {"step": str(step)}
    write_atomically(path, safetensors.torch.save(copies, metadata))


def read(path: Path) -> Tensors:
    with _opened(path) as file:
        # Copied out of the mapped file, which Windows could otherwise not replace.
        return {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118


def step_of(path: Path) -> int | None:
    """The training step at which the file was written, if the trainer wrote it."""
    with _opened(path) as file:
        metadata = file.metadata() or {}
    return int(metadata["step"]) if "step" in metadata else None


def digest(tensors: Tensors) -> str:
    """A hash of the tensors' names, shapes and values."""
    hasher = hashlib.sha256()
    for key, value in tensors.items():
        hasher.update(f"{key} {value.dtype} {tuple(value.shape)}".encode())
        hasher.update(value.detach().cpu().flatten().contiguous().view(torch.uint8).numpy().data)
    return hasher.hexdigest()


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            yield file
    except (safetensors.SafetensorError, FileNotFoundError) as error:
        raise SlotkitError(f"{path} is missing or damaged: {error}.") from error
