"""DAVIS 2016 (Perazzi et al.) and 2017 (Pont-Tuset et al.)."""

from pathlib import Path, PurePosixPath
from typing import Literal

import numpy as np
import torch
from torch import Tensor

import slotkit
from slotkit.images import find_images, read_label_image
from slotkit.metrics import VOID
from slotkit.options import Location
from slotkit_datasets.clips import FrameFiles
from slotkit_datasets.photos import require_none_missing

_LISTS = {2017: ("2017",), 2016: ("2016", "480p")}


class DAVIS(FrameFiles):
    """Its clips at 480p. Training takes the list `train`.

    In 2016 all that moves in front is one object. 2017 has several, and its masks for unsupervised
    methods are taken where the download has them.

    Args:
        root: The folder `DAVIS`, or the one that holds it.
        year: Which lists and objects to take; by default the latest that the folder has.
    """

    def __init__(
        self,
        *,
        image_size: int,
        split: str | None = None,
        root: Location,
        year: Literal[2016, 2017] | None = None,
    ) -> None:
        root = root / "DAVIS" if (root / "DAVIS/JPEGImages").is_dir() else root
        self._year, names = _read_list(root, split or "train", year)
        folders = {name: root / "JPEGImages/480p" / name for name in names}
        frames = {name: find_images(x) if x.is_dir() else [] for name, x in folders.items()}
        require_none_missing([folders[name] for name, files in frames.items() if not files])
        super().__init__(frames, image_size)
        unsupervised = root / "Annotations_unsupervised"
        is_there = self._year == 2017 and unsupervised.is_dir()
        self._masks = (unsupervised if is_there else root / "Annotations") / "480p"

    def labels(self, index: int) -> Tensor:
        image = read_label_image(self._masks / f"{self.ids[index]}.png")
        labels = image.pixels
        if not image.is_indexed and image.values[-1] >= VOID:  # a grey mask, with a white object
            labels = image.bright()
        elif self._year == 2016:  # the 2017 download has only its own masks for these lists
            labels = np.where(labels == VOID, VOID, labels > 0)
        return torch.from_numpy(labels.astype(np.uint8))


def _read_list(root: Path, split: str, wanted: int | None) -> tuple[int, list[str]]:
    """The year of the split's list, and the names of its clips."""
    for year, folders in _LISTS.items():
        for path in (root / "ImageSets" / folder / f"{split}.txt" for folder in folders):
            if wanted in (None, year) and path.is_file():
                lines = [
                    line.split()[0] for line in slotkit.read_text(path).splitlines() if line.strip()
                ]
                # The 2016 download has a line for each frame, which starts with its path.
                names = [PurePosixPath(x).parent.name if "/" in x else x for x in lines]
                return year, list(dict.fromkeys(names))
    raise slotkit.SlotkitError(
        f"{root} has no ImageSets/{wanted or 'YEAR'}/{split}.txt. Give DAVIS's folder as --data."
    )
