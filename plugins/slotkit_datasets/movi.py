"""The MOVi data sets (Greff et al. 2022), as TensorFlow Datasets stores them."""

import functools
import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

import slotkit
from slotkit.crops import crop_labels
from slotkit.options import Location
from slotkit_datasets.archives import reading, require
from slotkit_datasets.clips import clip_ranges, places_of
from slotkit_datasets.photos import view_of
from slotkit_datasets.tfrecords import list_records, read_strings

_SPLITS = ("train", "validation", "test")
_CLIPS_KEPT = 8


class MOVi(slotkit.Dataset):
    """Each record is a clip, which is read from its place in the file. Nothing is unpacked.

    `val` is its `validation`, which the papers report on.

    Args:
        root: A folder that holds one variant at one size, such as `movi_c/256x256`.
    """

    def __init__(self, *, image_size: int, split: str | None = None, root: Location) -> None:
        split = _SPLITS[slotkit.split_number("val" if split == "validation" else split)]
        files = sorted(root.rglob(f"movi*-{split}.tfrecord-*"))
        if len(folders := sorted({str(file.parent) for file in files})) != 1:
            raise slotkit.SlotkitError(
                f"MOVi's {split} files are in {' and '.join(folders)}. Give one as --data."
                if folders
                else f"{root} holds no file named as movi_c-{split}.tfrecord-00000-of-01024."
            )
        self.image_size = image_size
        self._records: dict[str, tuple[Path, int, int, str]] = {}
        for file in files:
            with reading(file, "MOVi"):
                for record in list_records(file):
                    self._records[f"{len(self._records):05}"] = (file, *record)
        self._read = functools.lru_cache(_CLIPS_KEPT)(self._read_clip)
        frames = len(self._read("00000")[0]) if self._records else 0
        self.clips = clip_ranges(dict.fromkeys(self._records, frames))
        self._places = places_of(self.clips)
        self.ids = [f"{clip}/{number:05}" for clip, number in self._places]

    def inputs(self, indices: Sequence[int], views: Sequence[int]) -> Tensor:
        photos = (self._picture(index, 0).convert("RGB") for index in indices)
        size = self.image_size
        return torch.stack([view_of(x, size, n, "") for x, n in zip(photos, views, strict=True)])

    def truth(self, indices: Sequence[int], size: int) -> slotkit.Truth:
        masks = (torch.from_numpy(np.array(self._picture(index, 1))) for index in indices)
        return slotkit.Truth(instances=torch.stack([crop_labels(mask, size) for mask in masks]))

    def digest(self, index: int) -> str:
        clip, number = self._places[index]
        return f"{self._records[clip][2:]} {number} {self.image_size}"

    def _read_clip(self, clip: str) -> list[list[bytes]]:
        file, start, length, _ = self._records[clip]
        with reading(file, "MOVi"):
            return read_strings(file, start, length, "video", "segmentations")

    def _picture(self, index: int, feature: int) -> Image.Image:
        clip, number = self._places[index]
        pictures = self._read(clip)[feature]
        with reading(self._records[clip][0], "MOVi"):
            require(len(pictures) == len(self.clips[clip]), "its clips differ in length")
            picture = Image.open(io.BytesIO(pictures[number]), formats=["PNG"])
            picture.load()
        return picture
