"""Clips of sprites that fly across each other."""

import numpy as np
import torch

import slotkit
from slotkit.options import Count, Share
from slotkit_datasets.clips import clip_ranges, places_of
from slotkit_datasets.sprites import Sprites, random_objects

_MARGIN = 0.1
_SPEEDS = (0.03, 0.07)  # in shares of the side, for each frame
_AIM = 0.5  # radians by which a sprite may miss the centre
_ENLARGEMENT = 1.7


class MovingSprites(Sprites):
    """Larger `sprites`, which fly through the middle, hide each other, and bounce off the walls.

    Args:
        scenes: The number of clips in each split.
        frames: The number of frames in a clip.
        hue_gap: The least difference between the hues in a clip, as a share of the colour wheel.
            With 0, two sprites that overlap may have no visible boundary.
    """

    _largest_scale = 0.15 * _ENLARGEMENT

    def __init__(
        self,
        *,
        image_size: int,
        split: str | None,
        scenes: Count = 5_000,
        frames: Count = 16,
        min_objects: Count = 2,
        max_objects: Count = 4,
        hue_gap: Share = 0.08,
    ) -> None:
        self.clips = clip_ranges({f"{split or 'train'}-{n}": frames for n in range(scenes)})
        self.ids = [f"{clip}/{number:05}" for clip, number in places_of(self.clips)]
        self.image_size, self.max_objects = image_size, max_objects
        objects = random_objects(split, scenes, min_objects, max_objects)
        objects["hue"] = _spread(objects["hue"], min(hue_gap, 1 / max_objects))
        random = np.random.default_rng([slotkit.split_number(split), 1])
        aim, pace = torch.from_numpy(random.random((scenes, max_objects, 2), np.float32)).unbind(-1)
        angles = torch.atan2(0.5 - objects["y"], 0.5 - objects["x"]) + _AIM * (2 * aim - 1)
        speeds, times = _SPEEDS[0] + (_SPEEDS[1] - _SPEEDS[0]) * pace, torch.arange(frames)[:, None]
        self._objects = {name: x.repeat_interleave(frames, dim=0) for name, x in objects.items()}
        self._objects["scale"] *= _ENLARGEMENT
        for axis, heading in (("x", angles.cos()), ("y", angles.sin())):
            straight = objects[axis][:, None] + (speeds * heading)[:, None] * times
            self._objects[axis] = _bounced(straight).flatten(0, 1)


def _spread(hues: torch.Tensor, gap: float) -> torch.Tensor:
    """Uniform hues, `scenes objects`, moved apart on the wheel. The first of each scene stays."""
    turns = (hues - hues[:, :1]) % 1
    ranks = turns.argsort(dim=1).argsort(dim=1)
    return (hues[:, :1] + turns * (1 - gap * hues.shape[1]) + gap * ranks) % 1


def _bounced(places: torch.Tensor) -> torch.Tensor:
    span = 1 - 2 * _MARGIN
    return _MARGIN + span - ((places - _MARGIN) % (2 * span) - span).abs()
