"""Pascal VOC 2012 (Everingham et al.), in its official layout."""

from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import torch

import slotkit
from slotkit.options import Location
from slotkit_datasets.photos import Photos, require_files

_LISTS = "ImageSets/Segmentation"


class VOC(Photos):
    """A split is a list in `ImageSets/Segmentation`. Training never gets an image of `val`.

    Args:
        root: `VOC2012`, `VOCdevkit`, or the folder that holds it.
        train_list: The list to train on. The official archive has no `trainaug`: without it,
            training takes every JPEG that is not in `val`.
    """

    def __init__(
        self, *, image_size: int, split: str | None, root: Location, train_list: str = "trainaug"
    ) -> None:
        self.root = _find_root(root)
        ids = self._training_ids(train_list) if split is None else self._listed(split)
        paths = {name: self.root / "JPEGImages" / f"{name}.jpg" for name in ids}
        require_files(paths.values())
        super().__init__(paths, image_size)

    def truth(self, indices: Sequence[int], size: int) -> slotkit.Truth:
        instances, classes = (
            torch.stack([self.labels(folder / f"{self.ids[i]}.png", i, size) for i in indices])
            for folder in (self.root / "SegmentationObject", self.root / "SegmentationClass")
        )
        return slotkit.Truth(instances=instances, classes=classes)

    def _lists(self) -> dict[str, Path]:
        return {path.stem: path for path in (self.root / _LISTS).glob("[!.]*.txt")}

    def _listed(self, split: str) -> list[str]:
        lists = self._lists()
        if split not in lists:
            raise slotkit.unknown(f"list in {self.root / _LISTS}:", split, lists)
        # A line is a bare id, or the paths of a photo and its mask.
        lines = (line.split() for line in slotkit.read_text(lists[split]).splitlines())
        return [PurePosixPath(words[0]).name.removesuffix(".jpg") for words in lines if words]

    def _training_ids(self, train_list: str) -> list[str]:
        held_out = set(self._listed("val"))
        if train_list == "trainaug" and train_list not in self._lists():
            ids = sorted(path.stem for path in (self.root / "JPEGImages").glob("[!.]*.jpg"))
            slotkit.say("There is no trainaug.txt: training on every JPEG that is not in val.")
        else:
            ids = self._listed(train_list)
            if leaked := held_out.intersection(ids):
                slotkit.say(f"Leaving out {len(leaked)} images of {train_list} that are in val.")
        return [name for name in ids if name not in held_out]


def _find_root(given: Path) -> Path:
    for folder in (given, given / "VOC2012", given / "VOCdevkit" / "VOC2012"):
        if (folder / "JPEGImages").is_dir():
            return folder
    if not given.is_dir():
        raise slotkit.SlotkitError(
            f"There is no folder at {given}. Give the data set's with --data."
        )
    raise slotkit.SlotkitError(
        f"{given} is not Pascal VOC: it has no JPEGImages. Give VOCdevkit or VOC2012, or set "
        "data=coco, or data=folder for a plain folder of images."
    )
