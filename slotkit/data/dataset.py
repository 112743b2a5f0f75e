"""The `Dataset` base class, and `Truth`, the labels that it gives for scoring."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType

import attrs
import numpy as np
from torch import Tensor

from slotkit import weights
from slotkit._utils.errors import SlotkitError
from slotkit.config.schema import Void
from slotkit.parts.records import Tensors

INPUTS = "inputs"
_HASHED_IMAGES = 64
VOID = 255
"""The label of pixels that a true mask leaves unlabelled."""


@attrs.frozen(kw_only=True, eq=False)
class Truth:
    """True labels, `B H W`, in which 0 is background and 255 is void.

    Attributes:
        instances: A label for each object.
        classes: A label for each kind of object; or, where kinds overlap, a mask of booleans for
            each, `B kinds H W`.
        void: Set it to fix how void pixels count for these labels, whatever `eval.void` says.
    """

    instances: Tensor | None = None
    classes: Tensor | None = None
    void: Void | None = None


@attrs.frozen(eq=False)
class TrueObject:
    """An object's `H W` mask over its whole image. A crowd is no object to find, but no mistake."""

    mask: np.ndarray
    is_crowd: bool = False


class Dataset(ABC):
    """One split of a data set. Training reads only its `ids` and `inputs`.

    Its constructor may ask for `image_size`, for the protocol's `void`, and for `split`: a name,
    or None for the images to train on. An option named `root` is set by `--data`. One that has
    `factors` and does not ask for `split` is split by slotkit, into `train`, `val` and the
    held-out `test`.

    Attributes:
        ids: A unique name for each image.
        max_objects: The most objects in an image, where the data set states it.
        unreadable: Files that were left out, with the reason for each.
        has_background: False if every pixel belongs to an object.
        channels: 1 if the images are grey, so that their three channels are equal.
        factors: What each image was made from, as a column of numbers or text for each factor.
            Columns are `M`; or `M objects`, with a column `present` that marks the real objects.
        periods: The period of each periodic factor, as `{"angle": 360}`.
        conditions: Named rules, which a user can choose with `data.hold_out=NAME`.
        redundant: A rule for images that repeat others, and are left out of every split.
        balanced_by: A factor whose values training draws equally often.
        held_out: The `data.hold_out` rule that was applied to this split, if any.
        split_name: What to call these images in a report, if not by the split that was asked for.
        clips: For video, whose images are frames: the indices of each clip's frames, by its name.
            A view other than 0 must be the same crop in every frame of a clip.
    """

    ids: Sequence[str]
    max_objects: int | None = None
    unreadable: Mapping[str, str] = MappingProxyType({})
    has_background: bool = True
    channels: int = 3
    factors: Mapping[str, np.ndarray] = MappingProxyType({})
    periods: Mapping[str, float] = MappingProxyType({})
    conditions: Mapping[str, str] = MappingProxyType({})
    redundant: str | None = None
    balanced_by: str | None = None
    held_out: str | None = None
    split_name: str | None = None
    clips: Mapping[str, range] = MappingProxyType({})
    # Identifies the data set's code and options in cache keys. `open_dataset` sets it.
    origin: str = ""

    def __len__(self) -> int:
        return len(self.ids)

    @abstractmethod
    def inputs(self, indices: Sequence[int], views: Sequence[int]) -> Tensor:
        """`B 3 H W` images, as bytes or as floats in [0, 1], or whatever the encoder takes.

        View 0 of an image is the one that is scored. Any other number may stand for a crop or
        flip, and must give the same one every time.
        """

    def examples(self, indices: Sequence[int], views: Sequence[int]) -> Tensors:
        """The inputs by name. Only an augmentation's scenes have more: their targets."""
        return {INPUTS: self.inputs(indices, views)}

    def truth(self, indices: Sequence[int], size: int) -> Truth:
        """The labels of view 0, at `size` pixels a side."""
        raise SlotkitError("This data set has no masks to score against. Change eval.metrics.")

    def size(self, index: int) -> tuple[int, int] | None:
        """The height and width of the whole image, if view 0 is its centre crop."""
        return None

    def whole(self, index: int) -> Tensor | Path:
        """The whole image, as `3 H W` or as a file. Define it if view 0 is only a crop."""
        return self.inputs([index], [0])[0]

    def whole_truth(self, index: int) -> Truth:
        """The labels of the whole image at its own size, `1 H W`. Define it with `whole`."""
        return self.truth([index], self.inputs([index], [0]).shape[-1])

    def true_objects(self, index: int) -> Iterator[TrueObject]:
        """The objects of the whole image. Define it if they can overlap, or be crowds."""
        if (instances := self.whole_truth(index).instances) is None:
            raise SlotkitError("This data set has no masks of instances to score objects against.")
        labels = instances[0].numpy()
        return (TrueObject(labels == x) for x in np.unique(labels) if x not in (0, VOID))

    def digest(self, index: int) -> str:
        """Text that changes whenever the image does. The cache finds its entries by it."""
        return weights.digest({"inputs": self.inputs([index], [0])})

    def subset(self, count: int) -> np.ndarray:
        """The indices of `count` random images, or of all for 0. They do not depend on the seed."""
        return scattered(len(self), count)

    def scored_subset(self, count: int) -> np.ndarray:
        """`subset`, chosen among the images that have labels."""
        return self.subset(count)

    def training_subset(self, count: int) -> np.ndarray:
        """`subset`, without any image that is identical to a held-out one."""
        return self.subset(count)

    def look_alikes(self, indices: np.ndarray) -> Mapping[str, np.ndarray] | None:
        """Other values of the factors that would produce the same images, as by symmetry.

        Training leaves out an image if these values meet the hold-out rule.
        """
        return None

    def content_hash(self, indices: np.ndarray) -> str:
        """Text that changes if any of these images does, so that a run notices.

        It reads them all. Override it where there is a quicker way to tell.
        """
        hasher = hashlib.sha256()
        for start in range(0, len(indices), _HASHED_IMAGES):
            chunk = indices[start : start + _HASHED_IMAGES].tolist()
            if type(self).digest is Dataset.digest:  # one batch is quicker than single images
                hasher.update(weights.digest({"": self.inputs(chunk, [0] * len(chunk))}).encode())
            else:
                hasher.update("".join(map(self.digest, chunk)).encode(errors="surrogateescape"))
        return hasher.hexdigest()

    def list_hash(self, indices: np.ndarray) -> str:
        """A hash of all the images' names, and of the content of some of them.

        Names alone are not enough, since different folders often use the same ones.
        """
        hasher = hashlib.sha256()
        for index in indices[:: max(1, len(indices) // _HASHED_IMAGES)]:
            hasher.update(self.digest(int(index)).encode())
        for index in indices.tolist():
            hasher.update(self.ids[index].encode(errors="surrogateescape") + b"\n")
        return hasher.hexdigest()


def scattered(total: int, count: int) -> np.ndarray:
    """A fixed random choice of `count` indices below `total`, sorted; or all of them for 0."""
    if not 0 < count < total:
        return np.arange(total)
    return np.sort(np.random.RandomState(0).permutation(total)[:count])


def on_circle(values: np.ndarray, period: float) -> np.ndarray:
    """A periodic factor's cosine and sine, on a new last axis."""
    turns = 2 * np.pi * values / period
    return np.stack([np.cos(turns), np.sin(turns)], axis=-1)
