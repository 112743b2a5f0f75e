"""Pictures of masks."""

import colorsys
import io
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw, ImageEnhance
from PIL.PngImagePlugin import PngInfo
from torch import Tensor

from slotkit.files import write_atomically
from slotkit.images import MARK
from slotkit.masks import to_labels
from slotkit.records import Output

# Hues a golden angle apart stay distinct however many slots there are.
PALETTE = np.array(
    [colorsys.hsv_to_rgb(0.58 + 0.381966 * i, 0.75, 255 - 50 * (i // 8 % 3)) for i in range(256)],
    dtype=np.uint8,
)

_TILE, _GAP, _HEADER = 128, 4, 18


def overlay(photo: Image.Image, labels: np.ndarray) -> Image.Image:
    """`photo` tinted with each label's colour, with white lines between labels."""
    faded = ImageEnhance.Color(photo).enhance(0.3)  # or its own colours would pass for labels
    picture = Image.blend(faded, palette_image(labels).convert("RGB"), 0.45)
    edges = np.zeros(labels.shape, dtype=bool)
    line = max(1, min(labels.shape) // 400)
    edges[line:] |= labels[line:] != labels[:-line]
    edges[:, line:] |= labels[:, line:] != labels[:, :-line]
    picture.paste("white", mask=Image.fromarray(edges))
    return picture


def palette_image(labels: np.ndarray) -> Image.Image:
    """`H W` byte labels as an image whose pixel values are the labels."""
    image = Image.fromarray(labels)
    image.putpalette(PALETTE.tobytes())
    return image


def slot_sheet(output: Output) -> Image.Image:
    """A row for each image: the input, its masks from each source, and what each slot holds."""
    size = (_TILE, _TILE)
    inputs = _enlarged(output.features.inputs)
    columns = {"input": _tiles(inputs)}
    decoding = output.decoding
    if decoding and decoding.reconstruction.shape == output.features.inputs.shape:
        columns["reconstruction"] = _tiles(_enlarged(decoding.reconstruction))
    for source, masks in output.masks.items():
        pairs = zip(columns["input"], to_labels(masks, size).numpy(force=True), strict=True)
        columns[f"{source} masks"] = [overlay(*pair) for pair in pairs]
    masks = F.interpolate(output.grouping.masks.float(), size, mode="bilinear")
    for slot, mask in enumerate(masks.split(1, dim=1)):
        columns[f"slot {slot}"] = _tiles(inputs * mask + 1 - mask)

    pitch = _TILE + _GAP
    sheet = Image.new("RGB", (len(columns) * pitch + _GAP, _HEADER + len(inputs) * pitch), "#ddd")
    for column, (title, tiles) in enumerate(columns.items()):
        left = _GAP + column * pitch
        ImageDraw.Draw(sheet).text((left + 2, 2), title, fill="black", font_size=12)
        for row, tile in enumerate(tiles):
            sheet.paste(tile, (left, _HEADER + row * pitch))
    return sheet


def save_picture(picture: Image.Image, path: Path, signature: str = "", **settings: int) -> None:
    """Write a PNG or JPEG that is marked as slotkit's, so that it is never taken for a photo."""
    buffer, comment, text = io.BytesIO(), MARK + signature, PngInfo()
    text.add_text("comment", comment)
    kind = "PNG" if path.suffix == ".png" else "JPEG"
    picture.save(buffer, kind, comment=comment, pnginfo=text, **settings)
    write_atomically(path, buffer.getvalue())


def _enlarged(images: Tensor) -> Tensor:
    images = images.float().expand(-1, 3, -1, -1)
    return F.interpolate(images, (_TILE, _TILE), mode="bilinear", antialias=True)


def _tiles(images: Tensor) -> list[Image.Image]:
    levels = (images.clamp(0, 1) * 255).round().to(torch.uint8).permute(0, 2, 3, 1)
    return [Image.fromarray(tile) for tile in levels.numpy(force=True)]
