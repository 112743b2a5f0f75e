"""Resizing and cropping photos and labels, so that the two line up."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from slotkit.images.photos import to_tensor


def crop_photo(photo: Image.Image, size: int, place: float = 0.5, mirror: bool = False) -> Tensor:
    """Resize the short side to `size`, and cut a square at `place` (0 to 1) along the long one."""
    height, width = resized_for_crop((photo.height, photo.width), size)
    top, left = _corner((height, width), size, place)
    across, down = photo.width / width, photo.height / height
    right, bottom = min((left + size) * across, photo.width), min((top + size) * down, photo.height)
    box = (left * across, top * down, right, bottom)
    crop = photo.resize((size, size), Image.Resampling.BICUBIC, box)
    # Pillow mirrors it, since torch would start a team of threads inside each thread that reads.
    return to_tensor(crop.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if mirror else crop)


def crop_labels(labels: Tensor, size: int | None, shape: tuple[int, int] | None = None) -> Tensor:
    """`H W` labels with the short side resized to `size`, or to `shape`, cropped at the centre.

    With no `size`, they stay whole.
    """
    if size is None:
        return labels.int()
    shape = shape or resized_for_crop(labels.shape, size)
    side = min(shape)
    corners = zip(labels.shape, shape, _corner(shape, side, 0.5), strict=True)
    rows, columns = (nearest_places(old, new).narrow(0, start, side) for old, new, start in corners)
    return labels.index_select(0, rows).int().index_select(1, columns)


def nearest_places(old: int, new: int) -> Tensor:
    """The row that each row comes from when `old` rows are resized to `new`.

    Labels are resized through these, since `interpolate` works on floats, which round large labels.
    """
    places = torch.arange(float(old))[None, None]
    return F.interpolate(places, new, mode="nearest-exact")[0, 0].long()


def stretch_labels(labels: Tensor, shape: Sequence[int]) -> Tensor:
    """`... H W` labels of any type at another height and width, with nothing cropped."""
    rows, columns = map(nearest_places, labels.shape[-2:], shape, strict=True)
    return labels.index_select(-2, rows).index_select(-1, columns)


def centre_square(maps: Tensor) -> Tensor:
    """The largest square in the middle of the last two axes."""
    side = min(maps.shape[-2:])
    top, left = _corner(maps.shape[-2:], side, 0.5)
    return maps[..., top : top + side, left : left + side]


def resized_for_crop(shape: Sequence[int], size: int) -> tuple[int, int]:
    """A height and width with the short side at `size`."""
    return size * shape[0] // min(shape), size * shape[1] // min(shape)


def shrunk(size: Sequence[int], scale: float) -> tuple[int, int]:
    """A height and width times `scale`, but never larger, and never below one pixel."""
    height, width = (max(1, round(side * min(1.0, scale))) for side in size)
    return height, width


def resize_labels(labels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """`H W` labels, as bytes or 32-bit integers, at another height and width."""
    if labels.shape == size:
        return labels
    return np.array(Image.fromarray(labels).resize(size[::-1], Image.Resampling.NEAREST))


def _corner(shape: Sequence[int], size: int, place: float) -> tuple[int, int]:
    return round((shape[0] - size) * place), round((shape[1] - size) * place)
