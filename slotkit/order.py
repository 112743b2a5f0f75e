"""Which crops each step trains on."""

import functools
import math
from collections.abc import Iterator

import numpy as np

from slotkit.cache import Crop
from slotkit.config import TrainConfig

_FIT_IMAGES = 512


class Order:
    """Shuffled passes over the images. A step's batch follows from the seed, so it needs no state.

    Each pass moves an image on to its next view: one of `train.views` fixed ones, or a new one.
    """

    def __init__(self, indices: np.ndarray, settings: TrainConfig, seed: int) -> None:
        self._indices, self._settings, self._seed = indices, settings, seed
        self._shuffled = functools.lru_cache(maxsize=2)(self._shuffle)

    def batch(self, step: int) -> list[Crop]:
        size = self._settings.batch_size
        return [self._crop(place) for place in range(step * size, (step + 1) * size)]

    def fitting_batches(self) -> list[list[Crop]]:
        """The first few hundred crops, on which an encoder fits its buffers."""
        steps = math.ceil(min(_FIT_IMAGES, len(self._indices)) / self._settings.batch_size)
        return [self.batch(step) for step in range(steps)]

    def distinct(self, from_step: int) -> Iterator[Crop]:
        """Each crop that the remaining steps use, if the views are fixed."""
        size, cycle = self._settings.batch_size, len(self._indices) * self._settings.views
        start, stop = from_step * size, self._settings.steps * size
        stop = min(stop, start + cycle + len(self._indices))
        return iter(dict.fromkeys(map(self._crop, range(start, stop))) if cycle else ())

    def _crop(self, place: int) -> Crop:
        epoch, offset = divmod(place, len(self._indices))
        index, views = int(self._shuffled(epoch)[offset]), self._settings.views
        return index, (epoch + index) % views if views else epoch + 1

    def _shuffle(self, epoch: int) -> np.ndarray:
        return np.random.default_rng([self._seed, epoch]).permutation(self._indices)
