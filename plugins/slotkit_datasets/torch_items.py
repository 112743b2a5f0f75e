"""A torch `Dataset` of images, given to `slotkit.train` in Python."""

import functools
import hashlib
import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import PathLike
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

import slotkit
from slotkit.images import from_memory, open_photo
from slotkit_datasets.photos import view_of

_IMAGE_KEYS = ("image", "img", "images", "pixel_values", "pixels")
_TRIED_ITEMS = 8


class TorchItems(slotkit.Dataset):
    """The images of a torch `Dataset` or a list, which `slotkit.train` takes in place of a folder.

    An item is a photo as `segment` takes it, a tuple that starts with one, or a dict with one under
    `image`. Its labels are never read. Random transforms are seeded by the item and the view, so
    that a run can be cached and resumed.
    """

    def __init__(self, *, image_size: int, _items: Any = None) -> None:
        if (items := _items) is None:
            raise slotkit.SlotkitError(
                "This run's images were a torch Dataset, which only slotkit.train can be given. "
                "Name another data set, as with data=folder and --data DIR."
            )
        self._items, self._image_size = items, image_size
        self.ids = list(map(str, range(len(items))))
        self.digest = functools.cache(self._digest)  # type: ignore[method-assign]
        # Seeding torch's generator from the reading thread would disturb the training step. So it
        # is seeded only for items that draw from it, which the loader reads in the main thread.
        with torch.random.fork_rng(devices=[]), _seeded(0, torch_too=False):
            before = torch.get_rng_state()
            for index in range(min(_TRIED_ITEMS, len(items))):
                items[index]
            self._uses_torch = not torch.equal(before, torch.get_rng_state())

    def inputs(self, indices: Sequence[int], views: Sequence[int]) -> Tensor:
        return torch.stack(list(map(self._view, indices, views, strict=True)))

    def _digest(self, index: int) -> str:
        photo = self._photo(index, 0)
        return f"{hashlib.sha256(photo.tobytes()).hexdigest()} {photo.size} {self._image_size}"

    def _view(self, index: int, view: int) -> Tensor:
        return view_of(self._photo(index, view), self._image_size, view, str(index))

    def _photo(self, index: int, view: int) -> Image.Image:
        with _seeded(random.Random(f"{view} {index}").getrandbits(32), self._uses_torch):
            item = self._items[index]
        if isinstance(item, Mapping):
            if not (key := next((key for key in _IMAGE_KEYS if key in item), None)):
                raise slotkit.SlotkitError(f"Item {index} has no key 'image', only {list(item)}.")
            item = item[key]
        item = item[0] if isinstance(item, tuple | list) and item else item
        try:
            return open_photo(item) if isinstance(item, str | PathLike) else from_memory(item)
        except slotkit.SlotkitError as error:
            raise slotkit.SlotkitError(f"Item {index} of the Dataset: {error}") from None


@contextmanager
def _seeded(seed: int, torch_too: bool) -> Iterator[None]:
    """Seed the global generators that transforms draw from, and put them back afterwards."""
    states = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed)
    try:
        with torch.random.fork_rng(devices=[], enabled=torch_too):
            if torch_too:
                torch.default_generator.manual_seed(seed)
            yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
