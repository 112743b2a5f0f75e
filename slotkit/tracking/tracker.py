"""`Tracker`: from one frame after another to objects with steady ids."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any

import attrs
import numpy as np
import torch
from PIL import Image
from torch import Tensor

from slotkit._utils.devices import reuse_memory
from slotkit._utils.errors import SlotkitError
from slotkit.config.schema import Config
from slotkit.images import find_clips, read_clip
from slotkit.parts.records import Features, Grouped, Grouping, Tensors
from slotkit.pipeline import Pipeline
from slotkit.segmentation.object_search import ObjectSearch
from slotkit.segmentation.objects import Objects
from slotkit.segmentation.segmenter import Photo, Prepared, Seen
from slotkit.tracking.association import Association
from slotkit.tracking.cuts import CutDetector


class Tracker(ObjectSearch):
    """Call it with each frame of one video in turn. It keeps the last frame, and recent objects."""

    def __init__(
        self, model: Pipeline, num_slots: int | None, refine: bool, config: Config | None = None
    ) -> None:
        super().__init__(model, num_slots, refine, 0, config)
        reuse_memory()
        self._previous: Grouped | None = None
        self._cuts, self._association = CutDetector(), Association()

    def __call__(self, photo: Photo) -> Objects:
        prepared = self.prepare(photo)
        return self.finish(photo, prepared, *self.see([prepared]))

    def from_inputs(self, inputs: Tensor, cached: Tensors, size: tuple[int, int]) -> Objects:
        """The same for a data set's `1 3 H W` inputs, whose precomputed work is done."""
        masks, features, grouping = self._run(inputs, cached)
        seen = Seen(self._refined(masks, inputs[0]), features, grouping)
        return self.finish("", Prepared(size, inputs[0], None), seen)

    def finish(self, photo: Photo, prepared: Prepared, seen: Seen) -> Objects:
        found = super().finish(photo, prepared, seen)
        ids = self._association(found)
        found = attrs.evolve(found, ids=torch.from_numpy(ids))
        return found if ids.all() else found[torch.from_numpy(ids > 0)]

    def _run(self, inputs: Tensor, cached: Tensors) -> tuple[Tensor, Features, Grouping]:
        if self._cuts.is_cut(inputs):
            self._previous = None
            self._association.forget()
        masks, features, grouping = self._model.masks_of(
            inputs, num_slots=self._num_slots, precomputed=cached, previous=self._previous
        )
        self._previous = features, grouping
        return masks, features, grouping


def frames_of(source: Any) -> Iterable[Photo]:
    """The photos of a video file or a folder of frames; or any other iterable as it is."""
    if isinstance(source, str | PathLike):
        if len(clips := find_clips(Path(source).expanduser())) > 1:
            raise SlotkitError(
                f"{source} holds {len(clips):,} clips, such as {next(iter(clips))}. Track one at a "
                "time, or give the folder to slotkit.track."
            )
        return (frame.photo for frame in read_clip(*clips.values()))
    is_array = isinstance(source, Tensor | np.ndarray)
    # A NumPy array of three axes may be a grey clip, unless its last axis counts colours.
    is_grey_clip = isinstance(source, np.ndarray) and source.ndim == 3 and source.shape[2] > 4
    is_one_photo = isinstance(source, Image.Image) or (is_array and source.ndim < 4)
    if (is_one_photo and not is_grey_clip) or not isinstance(source, Iterable):
        raise SlotkitError(
            "track takes a video file, a folder of frames, or an iterable of photos. For one "
            "photo, call objects."
        )
    return source
