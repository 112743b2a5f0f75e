"""`Sampler`: choosing the images and views that each training step uses."""

import functools
import math

import numpy as np

from slotkit._utils.errors import SlotkitError
from slotkit.config.schema import TrainConfig
from slotkit.data.dataset import Dataset, scattered
from slotkit.data.loader import Crop

_FIT_IMAGES = 512


class Sampler:
    """Shuffles the images for each epoch. A batch depends only on the seed and the step.

    In each epoch an image gets its next view: one of `train.views` fixed views, or a new one if
    that is 0. In a balanced data set, images are drawn with replacement, each with a probability
    inversely proportional to the size of its class.

    With `train.frames`, an image stands for the clip that starts at it. `indices` has every frame.
    """

    def __init__(self, dataset: Dataset, settings: TrainConfig, seed: int) -> None:
        self._starts = _starts(dataset, settings)
        self.indices = self._starts
        if settings.frames > 1:
            self.indices = np.unique(self._starts[:, None] + np.arange(settings.frames))
        self._settings, self._seed = settings, seed
        self._probabilities = None
        if dataset.balanced_by is not None:
            column = dataset.factors[dataset.balanced_by][self._starts]
            _, classes, sizes = np.unique(column, return_inverse=True, return_counts=True)
            self._probabilities = 1 / (sizes[classes] * len(sizes))
        self._shuffled = functools.lru_cache(maxsize=2)(self._shuffle)

    def batch(self, step: int, rows: slice = slice(None)) -> list[Crop]:
        size = self._settings.batch_size
        return self._crops(range(step * size, (step + 1) * size)[rows])

    def fitting_batches(self) -> list[list[Crop]]:
        """The first few hundred crops, on which an encoder fits its buffers."""
        size = self._settings.batch_size * self._settings.frames
        steps = math.ceil(min(_FIT_IMAGES, len(self.indices)) / size)
        return [self.batch(step) for step in range(steps)]

    def distinct(self, from_step: int) -> list[Crop]:
        """Each crop that the remaining steps use, if the views are fixed."""
        size, cycle = self._settings.batch_size, len(self._starts) * self._settings.views
        start, stop = from_step * size, self._settings.steps * size
        stop = min(stop, start + cycle + len(self._starts))
        return list(dict.fromkeys(self._crops(range(start, stop)))) if cycle else []

    def _crops(self, places: range) -> list[Crop]:
        frames = range(self._settings.frames)
        return [(start + n, view) for start, view in map(self._crop, places) for n in frames]

    def _crop(self, place: int) -> Crop:
        epoch, offset = divmod(place, len(self._starts))
        index, views = int(self._shuffled(epoch)[offset]), self._settings.views
        return index, (epoch + index) % views if views else epoch + 1

    def _shuffle(self, epoch: int) -> np.ndarray:
        random = np.random.default_rng([self._seed, epoch])
        if self._probabilities is None:
            return random.permutation(self._starts)
        return random.choice(self._starts, len(self._starts), p=self._probabilities)


def _starts(dataset: Dataset, settings: TrainConfig) -> np.ndarray:
    """The images to train on; for clips, the frames that enough others follow."""
    if settings.frames == 1:
        return dataset.training_subset(settings.images)
    if not dataset.clips:
        raise SlotkitError(
            "train.frames needs a data set of video, such as data=videos. For single images, set "
            "train.frames=1 and model.predictor=none."
        )
    starts = np.concatenate(
        [np.arange(x.start, x.stop - settings.frames + 1) for x in dataset.clips.values()]
    )
    if not len(starts):
        longest = max(map(len, dataset.clips.values()))
        raise SlotkitError(f"train.frames is {settings.frames}, but no clip has over {longest}.")
    return starts[scattered(len(starts), settings.images)]
