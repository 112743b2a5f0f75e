"""What data sets of clips have in common."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor

import slotkit
from slotkit.crops import crop_labels
from slotkit_datasets.photos import Photos


def clip_ranges(lengths: Mapping[str, int]) -> dict[str, range]:
    """`Dataset.clips` for clips of these lengths, whose frames follow each other."""
    ends = itertools.accumulate(lengths.values(), initial=0)
    return dict(zip(lengths, itertools.starmap(range, itertools.pairwise(ends)), strict=True))


def places_of(clips: Mapping[str, range]) -> list[tuple[str, int]]:
    """Each frame's clip, and its number in that clip."""
    return [(name, number) for name, frames in clips.items() for number in range(len(frames))]


class FrameFiles(Photos):
    """Clips with a file for each frame. A frame's id is `CLIP/NAME`."""

    def __init__(self, frames: Mapping[str, Sequence[Path]], image_size: int) -> None:
        paths = {f"{clip}/{path.stem}": path for clip, files in frames.items() for path in files}
        super().__init__(paths, image_size)
        self.clips = clip_ranges({clip: len(files) for clip, files in frames.items()})
        self.places = places_of(self.clips)
        if len(self.places) != len(paths):
            raise slotkit.SlotkitError("Two frames of one clip differ only in their suffix.")

    def crop_seed(self, index: int) -> str:
        return super().digest(index - self.places[index][1])  # the same for the whole clip

    def digest(self, index: int) -> str:
        return f"{super().digest(index)} {self.crop_seed(index)}"

    def labels(self, index: int) -> Tensor:
        """The frame's true instances at its own size, `H W`, with the same labels in each frame."""
        raise NotImplementedError

    def truth(self, indices: Sequence[int], size: int | None) -> slotkit.Truth:
        labels = [crop_labels(self.labels(index), size) for index in indices]
        return slotkit.Truth(instances=torch.stack(labels))

    def whole_truth(self, index: int) -> slotkit.Truth:
        return self.truth([index], None)
