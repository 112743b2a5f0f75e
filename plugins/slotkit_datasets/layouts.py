"""Finding the photos and the masks of one split in a folder that a user laid out."""

import re
from pathlib import Path

import slotkit

_SPLITS = {
    "train": r"train(ing)?[_-]?\d*",
    "val": r"(val|valid|validation|eval)[_-]?\d*",
    "test": r"test(ing)?[_-]?\d*",
}
_MASKS = r"masks?|labels?|annotations?|gt|segmentations?"
_CLASSES = "classes"
_HOLDS_MASKS = re.compile(rf"(.*[_ -])?({_MASKS}|{_CLASSES})([_ -].*)?|segmentation.*", re.I)
_LOSSLESS = (".png", ".bmp", ".gif", ".tif", ".tiff", ".pgm")


def places(root: Path, split: str) -> tuple[Path, Path | None, Path | None]:
    """The folders of the photos, the instance masks and the class masks."""
    base = of_split(root, split)
    masks, classes, images = (_child(base, names) for names in (_MASKS, _CLASSES, "images?"))
    if images and (masks or classes or _splits(images)):
        base = of_split(images, split)
    if base != root:
        slotkit.say(f"The {split} photos are those in {base}")
    elif _child(root, _SPLITS["train"]):
        slotkit.say(
            f"{root} has a folder train, but no val or test: every split is all its photos."
        )
    return base, masks, classes


def of_split(folder: Path, split: str) -> Path:
    """The split's own folder in `folder`, or `folder` itself if it has no splits."""
    splits = _splits(folder)
    if splits and split not in splits:
        raise slotkit.unknown(f"split in {folder}:", split, splits)
    return splits.get(split, folder)


def is_a_mask(path: Path) -> bool:
    """Whether a file, named from the photos' folder, is a lossless one in a folder of masks."""
    return path.suffix.lower() in _LOSSLESS and any(
        _HOLDS_MASKS.fullmatch(name) for name in path.parts[:-1]
    )


def _splits(folder: Path) -> dict[str, Path]:
    """One such name among others is no split: it may hold photos of trains."""
    found = {split: child for split, names in _SPLITS.items() if (child := _child(folder, names))}
    return found if len(found) > 1 or len(list(folder.glob("[!.]*/"))) == 1 else {}


def _child(folder: Path, names: str) -> Path | None:
    children = sorted(folder.glob("*/"))
    return next((child for child in children if re.fullmatch(names, child.name, re.I)), None)
