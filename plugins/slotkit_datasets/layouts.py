"""Finding the photos and the masks of one split in a folder that a user laid out."""

from pathlib import Path

import slotkit

_SPLITS = {"train": ("train", "training"), "val": ("val", "valid", "validation"), "test": ("test",)}
_MASKS = ("masks", "labels", "annotations")
_CLASSES = ("classes",)


def places(root: Path, split: str) -> tuple[Path, Path | None, Path | None]:
    """The folders of the photos, the instance masks and the class masks."""
    base = of_split(root, split)
    masks, classes = (_child(base, names) for names in (_MASKS, _CLASSES))
    images = _child(base, ("images",))
    if images and (masks or classes or _splits(images)):
        base = of_split(images, split)
    return base, masks, classes


def of_split(folder: Path, split: str) -> Path:
    """The split's own folder in `folder`, or `folder` itself if it has no splits."""
    splits = _splits(folder)
    if splits and split not in splits:
        raise slotkit.unknown(f"split in {folder}:", split, splits)
    return splits.get(split, folder)


def is_a_mask(path: Path) -> bool:
    """Whether a file, named from the photos' folder, is a PNG in a folder of masks."""
    folders = {name.lower() for name in path.parts[:-1]}
    return path.suffix.lower() == ".png" and not folders.isdisjoint(_MASKS + _CLASSES)


def _splits(folder: Path) -> dict[str, Path]:
    """One such name among others is no split: it may hold photos of trains."""
    found = {split: child for split, names in _SPLITS.items() if (child := _child(folder, names))}
    return found if len(found) > 1 or len(list(folder.glob("[!.]*/"))) == 1 else {}


def _child(folder: Path, names: tuple[str, ...]) -> Path | None:
    children = {path.name.lower(): path for path in folder.glob("*/")}
    return next((children[name] for name in names if name in children), None)
