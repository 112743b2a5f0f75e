"""The photos that the means and the metrics are computed from."""

import random
from collections.abc import Iterator
from pathlib import Path

from torch import Tensor

import slotkit
from slotkit.crops import crop_photo
from slotkit.images import as_floats, find_images, open_photo


def sample_crops(photos: Path, count: int, side: int, seed: int = 0) -> Iterator[Tensor]:
    """The centre crops of up to `count` photos of a folder, each `1 3 side side`."""
    count = slotkit.options.conform(count, slotkit.options.Count, "--count")
    if not (paths := find_images(photos)):
        raise slotkit.SlotkitError(f"{photos} holds no image.")
    paths = random.Random(seed).sample(paths, min(count, len(paths)))
    with slotkit.progress("Encoding", len(paths)) as advance:
        for path in paths:
            yield as_floats(crop_photo(open_photo(path), side))[None]
            advance()
