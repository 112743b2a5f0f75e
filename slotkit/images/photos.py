"""Finding and opening photos, and converting them between PIL images, arrays and tensors."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from slotkit._utils.errors import SlotkitError, warn
from slotkit.images import decoding
from slotkit.images.high_bit_depth import ORIENTATION, TiffPage
from slotkit.layers import is_recording

MARK = "Made by slotkit "

_SUFFIXES = {
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".avif"),
    # HEIC cannot be read. It is listed so that the user gets an error, and no file is silently
    # skipped.
    *(".ppm", ".pgm", ".heic", ".heif"),
}


def find_images(folder: Path) -> list[Path]:
    """The images under `folder`, sorted, except hidden files and pictures that slotkit wrote."""
    return [
        path
        for path in find_files(folder, _SUFFIXES)
        if not (path.name.endswith((".png", ".overlay.jpg")) and signature_of(path) is not None)
    ]


def find_files(folder: Path, suffixes: Collection[str]) -> list[Path]:
    """The files under `folder` with these suffixes in any case, sorted, except hidden ones."""
    found: list[Path] = []
    visited = set()
    for parent, folders, files in os.walk(folder, onerror=_warn_unlisted, followlinks=True):
        if (real := Path(parent).resolve()) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        found += (Path(parent, name) for name in files if not name.startswith("."))
    return sorted(path for path in found if path.suffix.lower() in suffixes)


def _warn_unlisted(error: OSError) -> None:
    warn(f"Cannot look into {error.filename}: {error.strerror}.")


def signature_of(path: Path) -> str | None:
    """What `save_picture` signed the file with, or None if it is not one of slotkit's."""
    try:
        with opened(path) as image:
            comment = image.info.get("comment", "")
    except SlotkitError:
        return None
    text = comment.decode("latin-1") if isinstance(comment, bytes) else comment
    return text.removeprefix(MARK) if text.startswith(MARK) else None


def read_image(path: str | PathLike[str]) -> Tensor:
    """A photo as `3 H W` floats in [0, 1], upright, at 8 bits a channel."""
    return as_floats(to_tensor(open_photo(path)))


def open_photo(path: str | PathLike[str], at_least: int | None = None) -> Image.Image:
    """A photo as upright RGB.

    With `at_least`, a JPEG may be decoded at a smaller size, which is faster. Its short side then
    keeps at least that many pixels.
    """
    with _identified(path) as image:
        if at_least and isinstance(image, Image.Image):
            image.draft(None, (at_least, at_least))
        has_others = _has_other_frames(image)
        photo = decoding.to_rgb(image, str(path))
    if has_others:
        decoding.say_once(
            ("frames", Path(path).absolute()),
            f"{path} has several frames or pages, and slotkit took the first. "
            "To use the others, save each as a file.",
        )
    return photo


def _has_other_frames(image: Image.Image | TiffPage) -> bool:
    if isinstance(image, TiffPage):
        return image.has_others
    # The further pictures in a camera's JPEG are previews and depth maps.
    return image.format != "MPO" and getattr(image, "is_animated", False)


def from_memory(photo: Image.Image | Tensor | np.ndarray) -> Image.Image:
    """A PIL image, a `C H W` tensor of bytes or floats in [0, 1], or an `H W C` array, as RGB."""
    if isinstance(photo, Tensor):
        photo = _as_array(photo)
    if isinstance(photo, np.ndarray):
        if photo.ndim < 2 or photo.shape[2:] not in ((), (1,), (3,), (4,)) or not photo.size:
            raise SlotkitError(f"A photo as an array must be H W 3, not {photo.shape}.")
        if photo.dtype.kind not in "biuf":
            raise SlotkitError(f"A photo must hold real numbers, not {photo.dtype}.")
        with decoding.reading("the photo"):
            decoding.require_within_limit(photo.shape[0] * photo.shape[1])
            return decoding.from_samples(np.atleast_3d(photo), "the photo")
    if not isinstance(photo, Image.Image):
        raise SlotkitError(
            f"A photo is a path, a PIL image or a tensor, not {type(photo).__name__}."
        )
    name = os.fsdecode(getattr(photo, "filename", "") or "the photo")
    with decoding.reading(name):
        decoding.require_within_limit(photo.width * photo.height)
        return decoding.to_rgb(photo, name)


def _as_array(photo: Tensor) -> np.ndarray:
    """A `C H W` tensor as an `H W C` array.

    Floats far outside [0, 1] are refused: they were probably normalised, which cannot be undone.
    """
    if photo.ndim != 3 or len(photo) not in (1, 3, 4) or not photo.numel():
        raise SlotkitError(f"A photo as a tensor must be 3 H W, not {tuple(photo.shape)}.")
    if photo.is_floating_point():
        _require_unit_range(*map(float, photo.detach().aminmax()))
        photo = photo.float().clamp(0, 1)
    elif photo.dtype not in (torch.uint8, torch.uint16):
        raise SlotkitError(f"A tensor must hold bytes or floats in [0, 1], not {photo.dtype}.")
    return photo.permute(1, 2, 0).numpy(force=True)


def photo_size(path: str | PathLike[str]) -> tuple[int, int]:
    """A photo's upright height and width, from its header."""
    with _identified(path) as image:
        if isinstance(image, TiffPage):
            return image.size
        is_sideways = image.getexif().get(ORIENTATION) in (5, 6, 7, 8)
        return image.size if is_sideways and image.format != "TIFF" else image.size[::-1]


@contextmanager
def opened(path: str | PathLike[str]) -> Iterator[Image.Image]:
    """The file as Pillow opens it. Whatever fails inside becomes an error that names the file."""
    with _identified(path) as image:
        if isinstance(image, TiffPage):
            raise SlotkitError(
                f"it is a TIFF of {image.page.samplesperpixel} × {image.page.bitspersample} bits a "
                "pixel, which is not read here. Save it again with whole numbers of 8 or 16 bits"
            )
        yield image


@contextmanager
def _identified(path: str | PathLike[str]) -> Iterator[Image.Image | TiffPage]:
    with decoding.reading(path), Path(path).open("rb") as file:
        yield decoding.identify(file)


def to_tensor(image: Image.Image) -> Tensor:
    """An RGB image as `3 H W` bytes."""
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)


def as_floats(inputs: Tensor) -> Tensor:
    """Bytes as floats in [0, 1]. Floats stay as they are."""
    return inputs / 255 if inputs.dtype == torch.uint8 else inputs


def as_bytes(images: Tensor) -> Tensor:
    """Floats in [0, 1] as bytes. Bytes stay as they are."""
    return images if images.dtype == torch.uint8 else (255 * images.clamp(0, 1)).round().byte()


def check_images(images: Tensor) -> None:
    """Refuse anything but `B 3 H W` floats in [0, 1], give or take a resize's overshoot."""
    if not isinstance(images, Tensor):
        raise SlotkitError(
            f"Images must be a tensor of floats shaped B 3 H W, not {type(images).__name__}. "
            "Convert an array with torch.from_numpy, or give any photo to model.segment."
        )
    if images.ndim != 4 or images.shape[1] != 3 or not images.is_floating_point():
        raise SlotkitError(
            f"Images must be floats shaped B 3 H W, not {images.dtype} {tuple(images.shape)}."
        )
    if not is_recording():
        _require_unit_range(*map(float, images.detach().aminmax()))


def _require_unit_range(low: float, high: float) -> None:
    if not -0.5 <= low <= high <= 1.5:
        raise SlotkitError(
            f"Images must lie in [0, 1], and these span [{low:.3g}, {high:.3g}]. "
            "Do not normalise them: the encoder does."
        )
