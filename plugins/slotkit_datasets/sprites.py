"""Scenes of flat shapes on black, after Spriteworld as Brady et al. 2023 use it."""

import math
from collections.abc import Sequence
from types import MappingProxyType

import numpy as np
import torch
from torch import Tensor

import slotkit
from slotkit.options import Count

_SHAPES = np.array(["triangle", "circle", "square"])
_TRIANGLE_INRADIUS = 3**-0.75  # of an equilateral triangle with an area of 1


class Sprites(slotkit.Dataset):
    """Triangles, circles and squares of any hue, each covering `scale²` of the image.

    `x` and `y` lie in [0.1, 0.8] and `scale` in [0.1, 0.15]. Later objects hide earlier ones.
    The splits `train`, `val` and `test` share no scene.

    Args:
        scenes: The number of scenes in each split.
        min_objects: The fewest objects in a scene.
        max_objects: The most objects in a scene.
    """

    periods = MappingProxyType({"hue": 1.0})
    _largest_scale = 0.15

    def __init__(
        self,
        *,
        image_size: int,
        split: str | None,
        scenes: Count = 100_000,
        min_objects: Count = 2,
        max_objects: Count = 4,
    ) -> None:
        self.ids = [f"{split or 'train'}-{index}" for index in range(scenes)]
        self.image_size, self.max_objects = image_size, max_objects
        self._objects = random_objects(split, scenes, min_objects, max_objects)
        self.factors = {name: values.numpy() for name, values in self._objects.items()}
        self.factors["shape"] = _SHAPES[self.factors["shape"].astype(int)]

    def inputs(self, indices: Sequence[int], views: Sequence[int]) -> Tensor:
        coverage = self._coverage(indices, self.image_size)
        turns = (6 * self._objects["hue"][list(indices), :, None] + torch.tensor([0, 4, 2])) % 6
        colours = ((turns - 3).abs() - 1).clamp(0, 1)
        images = coverage.new_zeros(len(indices), 3, self.image_size, self.image_size)
        for colour, alpha in zip(colours.unbind(1), coverage.unbind(1), strict=True):
            images.lerp_(colour[..., None, None], alpha[:, None])
        return images

    def digest(self, index: int) -> str:
        return f"{[values[index].tolist() for values in self._objects.values()]} {self.image_size}"

    def content_hash(self, indices: np.ndarray) -> str:
        return ""  # the config decides every image

    def truth(self, indices: Sequence[int], size: int) -> slotkit.Truth:
        inside = self._coverage(indices, size) > 0.5
        instances = (inside * torch.arange(1, inside.shape[1] + 1)[:, None, None]).amax(dim=1)
        shapes = torch.nn.functional.pad(self._objects["shape"][list(indices)].long() + 1, (1, 0))
        classes = shapes.gather(1, instances.flatten(1)).view_as(instances)
        return slotkit.Truth(instances=instances, classes=classes)

    def _coverage(self, indices: Sequence[int], size: int) -> Tensor:
        """How much of each pixel each object covers, `B objects H W`, from its signed distance."""
        f = {name: values[list(indices), :, None, None] for name, values in self._objects.items()}
        # Only a window around each object is drawn.
        reach = self._largest_scale * 2 * _TRIANGLE_INRADIUS  # from a triangle's centre to a corner
        side = min(size, math.ceil(2 * reach * size) + 3)
        columns, rows = (
            (f[axis] * size - side / 2).round().long().clamp(0, size - side) + torch.arange(side)
            for axis in "xy"
        )
        right, down = ((columns + 0.5) / size - f["x"]).abs(), (rows.mT + 0.5) / size - f["y"]
        triangle = down.maximum(right * 3**0.5 / 2 - down / 2) - f["scale"] * _TRIANGLE_INRADIUS
        circle = (right.square() + down.square()).sqrt() - f["scale"] / math.sqrt(math.pi)
        square = right.maximum(down.abs()) - f["scale"] / 2
        distance = triangle.where(f["shape"] == 0, circle.where(f["shape"] == 1, square))
        windows = (0.5 - distance * size).clamp(0, 1) * f["present"]
        coverage = windows.new_zeros(*windows.shape[:2], size * size)
        coverage.scatter_(2, (rows.mT * size + columns).flatten(2), windows.flatten(2))
        return coverage.unflatten(2, (size, size))


def random_objects(split: str | None, scenes: int, least: int, most: int) -> slotkit.Tensors:
    """Each factor of each object, `scenes most`, with `present` marking those that exist."""
    if least > most:
        raise slotkit.SlotkitError("data.min_objects cannot be above data.max_objects.")
    random = np.random.default_rng(slotkit.split_number(split))
    draws = torch.from_numpy(random.random((scenes, most, 6), dtype=np.float32))
    x, y, scale, hue, shape, count = draws.unbind(-1)
    counts = least + (count[:, :1] * (most - least + 1)).floor()
    return {
        "x": 0.1 + 0.7 * x,
        "y": 0.1 + 0.7 * y,
        "scale": 0.1 + 0.05 * scale,
        "hue": hue,
        "shape": (3 * shape).floor(),
        "present": torch.arange(most) < counts,
    }
