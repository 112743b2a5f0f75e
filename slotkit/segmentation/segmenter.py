"""`Segmenter`: resizing whole photos for a model, running it, and refining its masks."""

import math
from collections import defaultdict
from collections.abc import Sequence
from os import PathLike
from typing import Any

import attrs
import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils import _pytree as pytree

from slotkit import crops, images, options, weights
from slotkit._utils.devices import choose_precision, precomputing
from slotkit.config.schema import Config, SlotCount
from slotkit.metrics.labels import to_labels
from slotkit.parts.kinds import Part
from slotkit.parts.records import Features, Grouping, Tensors
from slotkit.pipeline import Pipeline, build_refiner

type Photo = str | PathLike[str] | Image.Image | Tensor | np.ndarray

_WIDEST_ASPECT = 6  # a wider panorama is squeezed
_DETAIL_SIDE = 640  # the refiner sees a copy with at most this number squared of pixels
_SMOOTH_VALUES = 32_000_000  # the most mask values that are interpolated for one photo


@attrs.frozen(eq=False)
class Prepared:
    """A photo's upright height and width, and small copies for the model and the refiner.

    `image` is the whole photo, if it came from memory.
    """

    size: tuple[int, int]
    inputs: Tensor
    detail: Tensor | None
    image: Image.Image | None = None


@attrs.frozen(eq=False)
class Seen:
    """What the model made of one photo. Each tensor keeps a batch axis of 1."""

    masks: Tensor
    features: Features
    grouping: Grouping


class Segmenter:
    """Gives photos' labels. `config` may have another refiner or precision than the model's."""

    def __init__(
        self, model: Pipeline, num_slots: int | None, refine: bool, config: Config | None = None
    ) -> None:
        self._model, config = model, config or model.config
        self._num_slots = options.conform(num_slots, SlotCount | None, "The number of slots")
        self._refiner = build_refiner(config).to(model.device) if refine else None
        # A model that the user has cast to another dtype runs in it, without mixed precision.
        wanted = config.eval.precision if model.dtype == torch.float32 else "float32"
        self._precision = choose_precision(wanted, model.device)
        self.batch_size = config.eval_batch_size
        # The faster copies of frozen weights are keyed by a hash, which must reflect any edit.
        if model.device.type == "cpu":
            weights.rehash_frozen(model)

    def prepare(self, photo: Photo) -> Prepared:
        kept = None
        if isinstance(photo, str | PathLike):
            least = max(_DETAIL_SIDE, 2 * self._model.config.model.image_size)
            size, image = images.photo_size(photo), images.open_photo(photo, at_least=least)
        else:
            image = kept = images.from_memory(photo)
            size = (image.height, image.width)
        detail = resized(image, within(size, _DETAIL_SIDE**2)) if self._refiner else None
        return Prepared(size, resized(image, input_size(self._model, size)), detail, kept)

    def see(self, photos: Sequence[Prepared]) -> list[Seen]:
        """Run the model and the refiner. Photos of one shape run as a batch."""
        model, by_shape, found = self._model, defaultdict(list), {}
        for photo in photos:
            by_shape[photo.inputs.shape].append(photo)
        with model.evaluating():
            for batch in by_shape.values():
                inputs = images.as_floats(torch.stack([p.inputs for p in batch]).to(model.device))
                inputs = inputs.to(model.dtype)
                with precomputing(self._precision, model.device) as shared:
                    cached = model.precompute(inputs, shared)
                results = self._run(inputs, cached)
                for row, photo in enumerate(batch):
                    masks, *records = _row(results, row)
                    found[photo] = Seen(self._refined(masks, photo.detail), *records)
        return [found[photo] for photo in photos]

    def finish(self, photo: Photo, prepared: Prepared, seen: Seen) -> Any:
        """The photo's labels, at its own size."""
        return torch.from_numpy(_full_size_labels(seen.masks, prepared.size))

    def _run(self, inputs: Tensor, cached: Tensors) -> tuple[Tensor, Features, Grouping]:
        return self._model.masks_of(inputs, num_slots=self._num_slots, precomputed=cached)

    def _refined(self, masks: Tensor, detail: Tensor | None) -> Tensor:
        if self._refiner is None or detail is None:
            return masks
        return self._refiner(images.as_floats(detail.to(masks.device))[None], masks)


def _row(records: Any, row: int) -> Any:
    return pytree.tree_map_only(Tensor, lambda x: x[row : row + 1] if x.ndim else x, records)


def input_size(model: Pipeline, size: tuple[int, int]) -> tuple[int, int]:
    """The size to resize a photo to: its own aspect ratio, at the area of the training images.

    The model then sees about as many tokens as in training. A model that needs a fixed grid gets a
    square.
    """
    side, step = model.config.model.image_size, model.encoder.size_step
    built_for_a_grid = any(
        options.keywords(type(part)).keys() & {"grid", "image_size"}
        for part in (*model.prior.modules(), *model.grouper.modules())
        if isinstance(part, Part)
    )
    if step is None or built_for_a_grid:
        return side, side
    cells, aspect = max(1, side // step), min(max(size) / min(size), _WIDEST_ASPECT)
    short = max(1, round(cells / math.sqrt(aspect)))
    sides = (short * step, cells**2 // short * step)
    return sides if size[0] <= size[1] else sides[::-1]


def _full_size_labels(masks: Tensor, size: tuple[int, int]) -> np.ndarray:
    """`H W` byte labels. To save memory, a huge photo's are computed smaller and enlarged."""
    labels = to_labels(masks, within(size, _SMOOTH_VALUES // (masks.shape[1] + 1)))
    return crops.resize_labels(labels[0].numpy(force=True), size)


def resized(image: Image.Image, size: tuple[int, int]) -> Tensor:
    return images.to_tensor(image.resize(size[::-1], Image.Resampling.BICUBIC, reducing_gap=3))


def within(size: tuple[int, int], pixels: int) -> tuple[int, int]:
    """`size`, shrunk if need be to this many pixels."""
    return crops.shrunk(size, math.sqrt(pixels / math.prod(size)))
