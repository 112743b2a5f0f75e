"""Decoding an image file to upright 8-bit RGB: formats, size limit, orientation and alpha."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image

from slotkit._utils.console import say
from slotkit._utils.errors import SlotkitError
from slotkit.images import high_bit_depth, levels
from slotkit.images.high_bit_depth import ORIENTATION, TiffPage

MAX_PIXELS = 160_000_000
"""Larger images are refused before they are decoded."""

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "AVIF")
_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_said: dict[tuple[str, Path], str] = {}


def identify(file: IO[bytes]) -> Image.Image | TiffPage:
    """Open the image in `file` without decoding it. tifffile opens a TIFF that Pillow cannot."""
    image: Image.Image | TiffPage
    try:
        image = Image.open(file, formats=_FORMATS)
    except OSError, ValueError:
        if not high_bit_depth.is_tiff(file):
            raise
        image = TiffPage.of(file)
    require_within_limit(image.pixels if isinstance(image, TiffPage) else math.prod(image.size))
    return image


def require_within_limit(pixels: int) -> None:
    if pixels > MAX_PIXELS:
        raise Image.DecompressionBombError


@contextmanager
def reading(path: str | PathLike[str]) -> Iterator[None]:
    """Turn any error in reading an image into a SlotkitError that names the file."""
    try:
        yield
    except Image.DecompressionBombError:
        raise SlotkitError(
            f"Cannot read {path}: it has over {MAX_PIXELS:,} pixels. Shrink it first."
        ) from None
    except Image.UnidentifiedImageError:
        raise SlotkitError(f"Cannot read {path}: it is not one of {', '.join(_FORMATS)}.") from None
    except Exception as error:  # each of Pillow's decoders fails in its own way
        reason = getattr(error, "strerror", None) or error
        raise SlotkitError(f"Cannot read {path}: {reason}.") from error


def to_rgb(image: Any, name: str) -> Image.Image:
    """A PIL image or a TIFF's page as upright 8-bit RGB. What is transparent becomes white."""
    if isinstance(image, TiffPage):
        return _from_tiff(image, name)
    if getattr(image, "tile", None) and high_bit_depth.is_deep_tiff(image):
        with suppress(SlotkitError):  # Pillow has codecs that tifffile lacks, such as LZW
            page = TiffPage.of(image.fp, image.tell())
            require_within_limit(page.pixels)
            return _from_tiff(page, name)
    if raw := high_bit_depth.prepare_deep(image):
        high, low = map(upright, high_bit_depth.byte_planes(image, raw))
        return from_samples(high_bit_depth.joined(high, low, raw), name)
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion clips these at 255
        is_inverted = getattr(image, "tag_v2", {}).get(high_bit_depth.PHOTOMETRIC) == 0
        return from_samples(np.asarray(upright(image))[..., None], name, is_inverted=is_inverted)
    return _on_white(upright(image))


def from_samples(
    values: np.ndarray, name: str, *, is_inverted: bool = False, is_premultiplied: bool = False
) -> Image.Image:
    """`H W C` numbers as RGB. The channels are grey or RGB, and then perhaps alpha."""
    count = 3 if values.shape[2] > 2 else 1
    colours, alpha = values[..., :count], values[..., count:]
    if values.dtype != np.uint8:
        black, white = levels.display_range(colours)
        if (black, white) not in ((0, 1), (0, 65535)):
            say_once(
                ("levels", Path(name).absolute().parent),
                f"In {name}, {black:g} is taken as black and {white:g} as white. Each photo of "
                "over 8 bits is scaled by its own values. To choose the levels, give 8-bit photos.",
            )
        colours = levels.to_levels(colours, black, white)
        alpha = levels.to_levels(alpha, *levels.opacity_range(alpha)) if alpha.size else alpha
    colours = 255 - colours if is_inverted else colours
    if alpha.size and is_premultiplied:
        colours = np.minimum(colours, alpha) + (255 - alpha)
    elif alpha.size:
        colours = np.concatenate([colours, alpha], axis=2)
    return _on_white(Image.fromarray(colours[..., 0] if colours.shape[2] == 1 else colours))


def _from_tiff(page: TiffPage, name: str) -> Image.Image:
    values = page.samples()
    if values.shape[2] > page.channels:
        say_once(
            ("channels", Path(name).absolute().parent),
            f"{name} has {values.shape[2]} channels, and its header makes a picture of the first "
            f"{page.channels}. To use others, save them as RGB.",
        )
    image = from_samples(
        values[..., : page.channels],
        name,
        is_inverted=page.is_inverted,
        is_premultiplied=page.is_premultiplied,
    )
    return _oriented(image, page.orientation)


def _on_white(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def upright(image: Image.Image) -> Image.Image:
    """Apply the image's EXIF orientation.

    Pillow's `exif_transpose` is not used: it also rewrites the other tags, and fails if one of them
    has the wrong type.
    """
    _load(image)  # Pillow applies a TIFF's orientation as it loads it
    return _oriented(image, image.getexif().get(ORIENTATION, 1))


def _oriented(image: Image.Image, orientation: int) -> Image.Image:
    if (turn := _TRANSPOSES.get(orientation)) is None:
        return image
    turned = image.transpose(turn)
    turned.info = {key: value for key, value in image.info.items() if key == "transparency"}
    return turned


def _load(image: Any) -> None:
    if image.format != "TIFF":
        image.load()
        return
    # If Pillow knows the file's name, it memory-maps an uncompressed TIFF, and that scrambles one
    # that is stored sideways. So the name is hidden while it loads.
    name, image.filename = image.filename, ""
    try:
        image.load()
    finally:
        image.filename = name


def say_once(topic: tuple[str, Path], message: str) -> None:
    """Print `message` once for each topic, however many times and threads read the photo."""
    if _said.setdefault(topic, message) is message:
        say(message)


# Pillow warns from 89 megapixels on; MAX_PIXELS is the limit that applies here.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
