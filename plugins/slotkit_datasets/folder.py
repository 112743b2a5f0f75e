"""A user's own photos, with or without masks."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

import slotkit
from slotkit.images import find_images, open_photo
from slotkit.options import Location
from slotkit_datasets.photos import Photos

_SPLITS = ("train", "val", "test")
_LEVELS = ("masks", "classes")
_PHOTOS_AT_ONCE = 256


class Folder(Photos):
    """Every image in a folder and below. Broken files are named and left out.

    Folders named `train`, `val` and `test` are its splits; without them, every split is all the
    photos. Masks are PNG files named as their photos, in `masks` and `classes` beside `images`.

    Args:
        root: The folder.
        masks: Another folder for the instance masks.
        classes: Another folder for the class masks.
    """

    def __init__(
        self,
        *,
        image_size: int,
        split: str | None = None,
        root: Location,
        masks: Location | None = None,
        classes: Location | None = None,
    ) -> None:
        for folder in filter(None, (root, masks, classes)):
            if not folder.is_dir():
                raise slotkit.SlotkitError(f"There is no folder at {folder}.")
        name = split or "train"
        base = _of_split(root, name)
        has_images = (base / "images").is_dir()
        labels = [
            given or (base / level if has_images and (base / level).is_dir() else None)
            for level, given in zip(_LEVELS, (masks, classes), strict=True)
        ]
        if any(labels) and has_images:
            base = _of_split(base / "images", name)
        hidden = set(filter(None, labels))  # a mask must never be trained on
        found = (path for path in find_images(base) if hidden.isdisjoint(path.parents))
        paths = {path.relative_to(base).as_posix(): path for path in found}

        self.unreadable = _faults(paths)
        if len(self.unreadable) == len(paths):
            reason = next(iter(self.unreadable.values()), "")
            raise slotkit.SlotkitError(f"{base} holds no image that can be read. {reason}".strip())
        if self.unreadable:
            slotkit.say(f"Leaving out what cannot be read: {', '.join(self.unreadable)}")
        super().__init__({n: p for n, p in paths.items() if n not in self.unreadable}, image_size)
        self._labels = [f and (f / name if (f / name).is_dir() else f) for f in labels]

    def truth(self, indices: Sequence[int], size: int) -> slotkit.Truth:
        if not any(self._labels):
            raise slotkit.SlotkitError(
                "This folder has no masks to score against. Put the photos in images and their "
                "masks in masks, or set data.masks=DIR."
            )
        instances, classes = (
            torch.stack([self.labels(self._mask(folder, i), i, size, binary=True) for i in indices])
            if folder
            else None
            for folder in self._labels
        )
        return slotkit.Truth(instances=instances, classes=classes)

    def _mask(self, folder: Path, index: int) -> Path:
        photo = folder / self.ids[index]
        names = (f"{photo.name}.png", f"{photo.stem}.PNG", f"{photo.stem}.png")
        return next(
            (p for p in map(photo.with_name, names) if p.exists()), photo.with_name(names[-1])
        )


def _of_split(folder: Path, split: str) -> Path:
    """One such name among others is no split: it may be a folder of photos of trains."""
    inside = {path.name for path in folder.glob("[!.]*/")}
    splits = inside & set(_SPLITS)
    if not splits or (len(splits) == 1 and inside != splits):
        return folder
    if split not in inside:
        raise slotkit.unknown(f"split in {folder}:", split, splits)
    return folder / split


def _faults(paths: dict[str, Path]) -> dict[str, str]:
    faults: dict[str, str] = {}
    names = list(paths)
    with (
        ThreadPoolExecutor(torch.get_num_threads()) as pool,
        slotkit.progress("Checking photos", len(paths)) as advance,
    ):
        for start in range(0, len(names), _PHOTOS_AT_ONCE):
            chunk = names[start : start + _PHOTOS_AT_ONCE]
            found = zip(chunk, pool.map(_fault, map(paths.__getitem__, chunk)), strict=True)
            faults |= {name: fault for name, fault in found if fault}
            advance(len(chunk))
    return faults


def _fault(path: Path) -> str | None:
    try:
        open_photo(path, at_least=1)
    except slotkit.SlotkitError as error:
        return str(error)
    return None
