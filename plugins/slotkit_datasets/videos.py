"""A user's own videos."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath

import numpy as np
import torch
from PIL import Image
from torch import Tensor

import slotkit
from slotkit import arrays
from slotkit.crops import resized_for_crop
from slotkit.images import find_clips, open_photo, read_clip
from slotkit.options import Location, Positive
from slotkit_datasets import names
from slotkit_datasets.clips import clip_ranges, places_of
from slotkit_datasets.photos import say_count, view_of


class Videos(slotkit.Dataset):
    """Every video file and folder of frames in a folder and below. They have no masks.

    A video is decoded once into the cache, at the model's size. Broken ones are named and left out.

    Args:
        root: The folder. If it has a folder `train`, only that is trained on.
        rate: The most frames to keep of each second of a video file.
    """

    def __init__(
        self, *, image_size: int, split: str | None = None, root: Location, rate: Positive = 6.0
    ) -> None:
        is_split = (root / "train").is_dir()
        self.split_name = None if is_split else "all"
        self.image_size, self._rate, self.unreadable = image_size, rate, {}
        self._sources = find_clips(root / (split or "train") if is_split else root)
        self._leave_out_masks()
        self._frames = functools.lru_cache(64)(self._open)  # each holds a file open
        lengths = {}
        for name in self._sources:
            try:
                lengths[name] = len(self._frames(name))
            except slotkit.SlotkitError as error:
                self.unreadable[name] = str(error)
        if not lengths:
            raise slotkit.SlotkitError(next(iter(self.unreadable.values())))
        if self.unreadable:
            slotkit.say(f"Leaving out what cannot be read: {', '.join(self.unreadable)}")
        self.clips = clip_ranges(lengths)
        self._places = places_of(self.clips)
        self.ids = [f"{clip}/{number:05}" for clip, number in self._places]

    def inputs(self, indices: Sequence[int], views: Sequence[int]) -> Tensor:
        return torch.stack(list(map(self._view, indices, views, strict=True)))

    def digest(self, index: int) -> str:
        clip, number = self._places[index]
        return f"{self._hash(clip, 0)} {self._hash(clip, number)} {number} {self.image_size}"

    def _leave_out_masks(self) -> None:
        """A mask must never be trained on. It is a clip that is named after another."""
        keys = {x: (names.place(PurePath(x)), names.rest(PurePath(x).name)) for x in self._sources}
        plain = {key for x, key in keys.items() if not names.says([x], names.MASK)}
        masks = [x for x, key in keys.items() if names.says([x], names.MASK) and key in plain]
        say_count("Leaving out clips that are named as another's masks", masks)
        for name in masks:
            del self._sources[name]

    def _hash(self, clip: str, number: int) -> str:
        source = self._sources[clip]
        return arrays.file_hash(source if isinstance(source, Path) else source[number])

    def _view(self, index: int, view: int) -> Tensor:
        clip, number = self._places[index]
        frame, size = self._frames(clip)[number], self.image_size
        photo = open_photo(frame, 2 * size) if isinstance(frame, Path) else Image.fromarray(frame)
        return view_of(photo, size, view, self._hash(clip, 0))

    def _open(self, clip: str) -> list[Path] | np.ndarray:
        if isinstance(source := self._sources[clip], list):
            return source
        frames = self._decoded(source)
        first = next(frames)
        row, blocks = np.dtype((np.uint8, first.shape[1:])), itertools.chain([first], frames)
        return arrays.unpacked(source, row, blocks, about=None, key=self._rate)

    def _decoded(self, video: Path) -> Iterator[np.ndarray]:
        """The first frame in each `1 / rate` seconds, as `1 H W 3` bytes."""
        size, last = None, None
        for frame in read_clip(video):
            assert isinstance(frame.photo, Image.Image)
            size = size or resized_for_crop(frame.photo.size, self.image_size)
            if last != (last := math.floor(frame.time * self._rate + 1e-3)):
                yield np.asarray(frame.photo.resize(size, Image.Resampling.BICUBIC))[None]
