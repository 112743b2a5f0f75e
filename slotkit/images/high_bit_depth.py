"""Reading images with more than 8 bits a channel, which Pillow truncates or misreads."""

import re
import sys
from collections.abc import Iterator
from typing import IO, Any

import attrs
import numpy as np
from PIL import Image

from slotkit._utils.errors import SlotkitError

ORIENTATION, PHOTOMETRIC = 274, 262
_BITS, _SAMPLE_FORMAT = 258, 339
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_OTHER_BYTE = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def is_tiff(file: IO[bytes]) -> bool:
    file.seek(0)
    return file.read(4) in _TIFF_STARTS


def is_deep_tiff(image: Any) -> bool:
    """Whether this is a TIFF with over 8 bits a sample, or with signed or float samples.

    Pillow misreads some signed, unsigned, planar and big-endian kinds of these.
    """
    tags = getattr(image, "tag_v2", {})
    return max(tags.get(_BITS, (1,))) > 8 or max(tags.get(_SAMPLE_FORMAT, (1,))) > 1


@attrs.frozen
class TiffPage:
    """A page of a TIFF as tifffile reads it. Only `samples` decodes anything."""

    page: Any
    has_others: bool

    @classmethod
    def of(cls, file: IO[bytes], number: int = 0) -> TiffPage:
        import tifffile  # slow to import, and few photos need it

        file.seek(0)
        try:
            pages = tifffile.TiffFile(file, name="image.tif").pages
            page: Any = pages[number]
            return cls(page, pages.is_multipage or page.imagedepth > 1)
        except Exception as error:  # a damaged header fails in many ways
            raise SlotkitError("it is a TIFF whose header is damaged or cut off") from error

    @property
    def orientation(self) -> int:
        return self.page.tags.valueof(ORIENTATION, 1)

    @property
    def size(self) -> tuple[int, int]:
        """The upright height and width."""
        stored = self.page.imagelength, self.page.imagewidth
        return stored[::-1] if self.orientation in (5, 6, 7, 8) else stored

    @property
    def pixels(self) -> int:
        """The number of pixels, for the size limit. Every four channels count as one pixel."""
        planes = self.page.imagedepth * -(-self.page.samplesperpixel // 4)
        return self.page.imagelength * self.page.imagewidth * planes

    @property
    def is_inverted(self) -> bool:
        return self.page.photometric == 0

    @property
    def is_premultiplied(self) -> bool:
        return self.page.extrasamples[:1] == (1,)

    @property
    def channels(self) -> int:
        """The number of channels to show: grey or RGB, and alpha if that comes next."""
        colours = 3 if self.page.photometric == 2 else 1
        return colours + (self.page.extrasamples[:1] in ((1,), (2,)))

    def samples(self) -> np.ndarray:
        """Decode the page to `H W C` values of the type that they are stored in."""
        page = self.page
        try:
            if page.photometric not in (0, 1, 2) or page.dtype is None or page.dtype.kind == "c":
                raise ValueError("only grey and RGB of real numbers are read at this depth")
            planes = page.asarray(squeeze=False)[:, 0]
        except Exception as error:  # each codec fails in its own way
            colours = getattr(page.photometric, "name", page.photometric)
            raise SlotkitError(
                f"it is a {page.bitspersample}-bit {colours} TIFF that cannot be decoded "
                f"({error}). Save it again as a plain TIFF of 8 or 16 bits"
            ) from error
        return np.moveaxis(planes, 0, 2).reshape(*planes.shape[1:3], -1)


def prepare_deep(image: Any) -> str | None:
    """Correct Pillow's decoder settings for a high-bit-depth image, before it is decoded.

    Return Pillow's raw mode if the image has 16-bit colour, and otherwise None.
    """
    if not getattr(image, "tile", None):
        return None
    codec, _, _, arguments = image.tile[0]
    if codec == "ppm" and arguments == ("RGB", 65535):
        image.tile = [image.tile[0]._replace(codec_name="raw", args="RGB;16B")]
        return "RGB;16B"
    raw = str(arguments[0] if isinstance(arguments, tuple) else arguments)
    if codec == "libtiff" and raw in ("F;32BF", "I;32BS", "I;16BS"):
        _set_raw_mode(image, raw.replace("B", "N"))  # libtiff has already swapped the bytes
    return raw if re.fullmatch(r"(RGB[AX]?|LA);16[BLN]", raw) else None


def byte_planes(image: Any, raw: str) -> Iterator[Image.Image]:
    """Copies of an image of 16-bit colour, which decode to its high bytes and to its low ones."""
    # Pillow has no raw mode for the low bytes of grey with alpha, so all four bytes of each pixel
    # are read as RGBA.
    for mode in (raw, "RGBA" if raw.startswith("LA") else raw[:-1] + _OTHER_BYTE[raw[-1]]):
        copy = Image.open(image.fp, formats=[image.format])
        copy.seek(image.tell())
        prepare_deep(copy)
        _set_raw_mode(copy, mode)
        yield copy


def joined(high: Image.Image, low: Image.Image, raw: str) -> np.ndarray:
    """Combine the high and low bytes from `byte_planes` into 16-bit samples, `H W C`."""
    low_bytes = np.asarray(low)[..., [1, 1, 1, 3]] if raw.startswith("LA") else np.asarray(low)
    return np.asarray(high).astype(np.uint16) << 8 | low_bytes


def _set_raw_mode(image: Any, raw: str) -> None:
    image.tile = [
        tile._replace(args=(raw, *tile.args[1:]) if isinstance(tile.args, tuple) else raw)
        for tile in image.tile
    ]
