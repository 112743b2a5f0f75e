"""Photos as people really save them."""

import numpy as np
from PIL import Image

SIZE = (30, 20)
RED, GREY = (1.0, 0.0, 0.0), (0.502,) * 3

PHOTO_KINDS = {
    "grey.jpg": (Image.new("L", SIZE, 128), GREY),
    "cmyk.jpg": (Image.new("CMYK", SIZE, (0, 255, 255, 0)), RED),
    "rgba.png": (Image.new("RGBA", SIZE, (255, 0, 0, 255)), RED),
    "clear.png": (Image.new("RGBA", SIZE, (0, 90, 0, 0)), (1.0, 1.0, 1.0)),
    "grey and alpha.png": (Image.new("LA", SIZE, (128, 255)), GREY),
    "palette.png": (Image.new("RGB", SIZE, "red").quantize(), RED),
    "sixteen bits.png": (Image.fromarray(np.full(SIZE[::-1], 32896, np.uint16)), GREY),
    "sixteen bits.tif": (Image.fromarray(np.full(SIZE[::-1], 32896, np.uint16)), GREY),
    "floats.tiff": (Image.new("F", SIZE, 0.502), GREY),
    "web.webp": (Image.new("RGB", SIZE, "red"), RED),
    "Été à Paris.JPG": (Image.new("RGB", SIZE, "red"), RED),
}


def save_sideways(path):
    """Stored 40 wide and 20 high. Upright, it is 20 by 40 and its top half is white."""
    photo, exif = Image.new("RGB", (40, 20)), Image.Exif()
    photo.paste("white", (0, 0, 20, 20))
    exif[0x0112] = 6
    photo.save(path, exif=exif)
