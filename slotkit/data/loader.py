"""`BatchLoader`: reading batches ahead, and caching the parts' precomputed work on disk.

The cache has one file for each crop and each precomputing part. Its name is a hash of everything
that affects its content, so an entry is never stale, and runs can share the folder. Files are
written atomically.
"""

import functools
import itertools
import threading
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import attrs
import safetensors
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from slotkit import weights
from slotkit._utils.code_hashes import code_hash
from slotkit._utils.console import progress
from slotkit._utils.devices import precomputing
from slotkit._utils.files import clear_leftovers
from slotkit.data.cache import announce, cache_folder, entry_name
from slotkit.data.dataset import INPUTS, Dataset
from slotkit.images.photos import as_floats
from slotkit.parts.kinds import Precomputing
from slotkit.parts.records import Tensors

Crop = tuple[int, int]
"""An image's index, and the number of a view (a crop or flip) of it."""

TARGETS = "targets"
_FORMAT = 3  # raise it whenever the core reads or crops images differently
_BATCHES_AHEAD = 2

_Rows = dict[str, list[Tensors]]


@attrs.frozen(eq=False)
class Batch:
    """Inputs, and what was precomputed from them, by the name of the part that did it.

    Any targets that came with the inputs are under `TARGETS`.
    """

    inputs: Tensor
    precomputed: dict[str, Tensors]

    @property
    def for_model(self) -> Tensors:
        return self.precomputed["encoder"] | self.precomputed.get("after_encoder", {})


class BatchLoader:
    """Makes batches of crops. With `keep`, they go through the cache if a part precomputes.

    Up to `room` bytes of cache entries are also kept in the device's memory.
    """

    def __init__(
        self,
        dataset: Dataset,
        parts: Mapping[str, Precomputing],
        precision: str,
        device: torch.device,
        *,
        keep: bool,
        room: int = 0,
    ) -> None:
        self._dataset, self._parts = dataset, parts
        self._precision, self._device, self._room = precision, device, room
        self._on_device: dict[tuple[str, Crop], Tensors] = {}
        self._digest, self._read_lock = functools.cache(dataset.digest), threading.Lock()
        self._folders: dict[str, Path] = {}
        weights.rehash_frozen(nn.ModuleList(parts.values()))
        for name, part in parts.items():
            if keep and (identity := part.identity()) is not None:
                code = code_hash(map(type, part.modules()))
                key = entry_name(_FORMAT, identity, code, precision, device.type)
                self._folders[name] = cache_folder() / key
        if self._folders:
            self._folders[INPUTS] = cache_folder() / INPUTS

    def __call__(self, crops: Sequence[Crop], store: bool = True) -> Batch:
        """Load one batch. Without `store`, it reads from the cache but adds nothing to it."""
        return self._finish(crops, *self._read(crops), store)

    def ahead(self, batches: Iterable[Sequence[Crop]]) -> Generator[Batch]:
        """Yield these batches, with a worker thread reading the next ones in the meantime.

        A thread is enough, since decoding and reading release the GIL. Worker processes would need
        every data set to be pickled on Macs and Windows, and every script to guard its `__main__`.
        """
        batches, watch = iter(batches), _GlobalRngWatcher()
        for crops in itertools.islice(batches, 1):
            with watch:
                first = self._read(crops)
            yield self._finish(crops, *first, True)
        # This data set draws from torch's global generator. A worker would race with the training
        # step for it, so the remaining batches are read in this thread.
        if watch.was_used:
            yield from map(self, batches)
        with ThreadPoolExecutor(1) as worker:
            reads = ((crops, worker.submit(self._read, crops)) for crops in batches)
            waiting = deque(itertools.islice(reads, _BATCHES_AHEAD))
            while waiting:
                crops, read = waiting.popleft()
                waiting.extend(itertools.islice(reads, 1))
                yield self._finish(crops, *read.result(), True)

    def for_fitting(self, batches: Sequence[Sequence[Crop]]) -> Iterator[Tensors]:
        """What the encoder precomputes for each batch. Nothing is read until it is asked for."""
        self.fill(dict.fromkeys(crop for batch in batches for crop in batch))
        yield from (self(batch).precomputed["encoder"] for batch in batches)

    def fill(self, crops: Iterable[Crop], sharers: int = 1, batch_size: int = 8) -> None:
        """Compute and store the entries that the cache lacks.

        `sharers` is the number of processes doing the same, for the estimate of disk space.
        """
        missing = [crop for crop in crops if self._missing_files(crop)]
        if not missing:
            return
        for folder in self._folders.values():
            clear_leftovers(folder)
        files, count = self._missing_files(missing[0]), len(missing) * sharers
        self(missing[:1])  # compute one entry first, to estimate the size of them all
        size = count * sum(file.stat().st_size for file in files)
        announce(f"{count:,} crops", size, ", or lower train.images or train.views")
        chunks = (missing[n : n + batch_size] for n in range(1, len(missing), batch_size))
        with progress("Encoding", len(missing), done=1) as advance:
            for batch in self.ahead(chunks):
                advance(len(batch.inputs))

    def _file(self, name: str, crop: Crop) -> Path:
        key = entry_name(_FORMAT, self._dataset.origin, self._digest(crop[0]), crop[1])
        return self._folders[name] / f"{key}.safetensors"

    def _missing_files(self, crop: Crop) -> list[Path]:
        return [file for name in self._folders if not (file := self._file(name, crop)).exists()]

    def _read(self, crops: Sequence[Crop]) -> tuple[_Rows, Tensors | None]:
        """The cached entries, and the inputs if those are not among them. It uses only the CPU."""
        found: _Rows = {}
        with self._read_lock:  # a data set need not be safe to use from two threads
            for name in self._folders:
                with suppress(FileNotFoundError, safetensors.SafetensorError):  # absent or damaged
                    found[name] = [
                        self._on_device.get((name, crop)) or load_file(self._file(name, crop))
                        for crop in crops
                    ]
            indices, views = zip(*crops, strict=True)
            return found, None if INPUTS in found else self._dataset.examples(indices, views)

    @torch.no_grad()
    def _finish(
        self, crops: Sequence[Crop], found: _Rows, examples: Tensors | None, store: bool
    ) -> Batch:
        """Move what was read to the device, and compute what the cache lacked."""
        entries = {name: self._stacked(name, crops, rows) for name, rows in found.items()}
        if examples is not None:  # a grey image's three channels are views of one
            inputs = examples.pop(INPUTS)
            channels = inputs[:, :1] if self._dataset.channels == 1 else inputs
            entries[INPUTS] = {name: values.to(self._device) for name, values in examples.items()}
            entries[INPUTS][INPUTS] = channels.to(self._device).expand_as(inputs)
        images = as_floats(entries[INPUTS][INPUTS])
        if pending := [name for name in self._parts if name not in entries]:
            with precomputing(self._precision, self._device) as shared:
                for name in entries.keys() & self._parts.keys():
                    self._parts[name].share(entries[name], images, shared)
                entries |= {
                    name: self._parts[name].precompute_once(images, shared) for name in pending
                }
        for name in self._folders.keys() - found.keys() if store else ():
            for row, crop in enumerate(crops):
                weights.write(self._file(name, crop), {k: v[row] for k, v in entries[name].items()})
        targets = {name: values for name, values in entries[INPUTS].items() if name != INPUTS}
        return Batch(images, {name: entries[name] for name in self._parts} | {TARGETS: targets})

    def _stacked(self, name: str, crops: Sequence[Crop], rows: list[Tensors]) -> Tensors:
        rows = [{key: values.to(self._device) for key, values in row.items()} for row in rows]
        for crop, row in zip(crops, rows, strict=True):
            size = sum(values.nbytes for values in row.values())
            if size <= self._room and (name, crop) not in self._on_device:
                self._on_device[name, crop], self._room = row, self._room - size
        return {key: torch.stack([row[key] for row in rows]) for key in rows[0]}


class _GlobalRngWatcher(torch.overrides.TorchFunctionMode):
    """Records whether any torch call within the context used the global random generator."""

    was_used = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        before = torch.get_rng_state()
        result = func(*args, **kwargs or {})
        self.was_used |= not torch.equal(before, torch.get_rng_state())
        return result
