"""Drawing and saving pictures: mask overlays, sheets of slots, and grids of images."""

import colorsys
import io
from os import PathLike
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw, ImageEnhance
from PIL.PngImagePlugin import PngInfo
from torch import Tensor

from slotkit._utils.errors import SlotkitError
from slotkit._utils.files import check_destination, write_atomically
from slotkit.crops import resize_labels
from slotkit.data.dataset import VOID
from slotkit.images.photos import MARK, as_bytes, signature_of
from slotkit.metrics.labels import to_labels
from slotkit.parts.records import Output
from slotkit.pipeline import Pipeline

# Hues a golden angle apart stay distinct however many slots there are.
PALETTE = np.array(
    [colorsys.hsv_to_rgb(0.58 + 0.381966 * i, 0.75, 255 - 50 * (i // 8 % 3)) for i in range(256)],
    dtype=np.uint8,
)

FIGURE_MARK = f"{MARK}as a figure"

_TILE, _GAP, _HEADER = 128, 4, 18
_COLUMNS = 8


def overlay(photo: Image.Image, labels: np.ndarray) -> Image.Image:
    """`photo` tinted with each label's colour, with white lines between labels."""
    # The photo is desaturated, so that its own colours are not mistaken for labels.
    faded = ImageEnhance.Color(photo).enhance(0.3)
    picture = Image.blend(faded, palette_image(labels).convert("RGB"), 0.45)
    edges = np.zeros(labels.shape, dtype=bool)
    line = max(1, min(labels.shape) // 400)
    edges[line:] |= labels[line:] != labels[:-line]
    edges[:, line:] |= labels[:, line:] != labels[:, :-line]
    picture.paste("white", mask=Image.fromarray(edges))
    return picture


def label_overlay(photo: Image.Image, labels: Tensor) -> Image.Image:
    """`overlay` for labels of any size and number."""
    return overlay(photo, _fitted(labels, photo))


def truth_overlay(photo: Image.Image, labels: Tensor) -> Image.Image:
    """Objects in colour on a dark background, and void in white."""
    picture = np.array(label_overlay(photo, labels))
    background, void = (_fitted(labels == label, photo) > 0 for label in (0, VOID))
    picture[background] = np.asarray(photo.convert("L"))[background, None] // 3
    picture[void] = 255
    return Image.fromarray(picture)


def _fitted(labels: Tensor, photo: Image.Image) -> np.ndarray:
    """Labels at the photo's size. Any above 255 are renumbered to fit the palette."""
    if labels.max() > VOID:
        labels = labels.unique(return_inverse=True)[1] % VOID
    return resize_labels(labels.byte().numpy(force=True), photo.size[::-1])


def palette_image(labels: np.ndarray) -> Image.Image:
    """`H W` byte labels as an image whose pixel values are the labels."""
    image = Image.fromarray(labels)
    image.putpalette(PALETTE.tobytes())
    return image


def label_image(labels: np.ndarray, *, has_background: bool = False) -> Image.Image:
    """Labels as a palette image, with any background in black; or in 16 bits if they need them."""
    if labels.dtype != np.uint8:
        if labels.max() >= 2**16:
            raise SlotkitError("A PNG file holds labels up to 65,535. Split the video.")
        return Image.fromarray(labels.astype(np.uint16))
    image = palette_image(labels)
    if has_background:
        image.putpalette(bytes(3) + PALETTE[1:].tobytes())
    return image


@torch.no_grad()
def slot_sheet(model: Pipeline, output: Output) -> Image.Image:
    """A row for each image: the input, its masks from each source, and what each slot holds."""
    size, given, picture = (_TILE, _TILE), output.features.inputs, model.target.picture
    inputs = _enlarged(picture(given))
    columns = {"input": _tiles(inputs)}
    if output.decoding and model.target.is_drawable:
        columns["reconstruction"] = tiles(picture(model.reconstruct(output)), _TILE)
    sources = {source: picture(given, masks) for source, masks in output.masks.items()}
    for source, masks in sources.items():
        pairs = zip(columns["input"], to_labels(masks, size).numpy(force=True), strict=True)
        columns[f"{source} masks"] = [overlay(*pair) for pair in pairs]
    for masks in list(sources.values())[:1]:
        enlarged = F.interpolate(masks.float(), size, mode="bilinear")
        for slot, mask in enumerate(enlarged.split(1, 1)):
            columns[f"slot {slot}"] = _tiles(inputs * mask + 1 - mask)

    pitch = _TILE + _GAP
    sheet = Image.new("RGB", (len(columns) * pitch + _GAP, _HEADER + len(inputs) * pitch), "#ddd")
    for column, (title, pictures) in enumerate(columns.items()):
        left = _GAP + column * pitch
        ImageDraw.Draw(sheet).text((left + 2, 2), title, fill="black", font_size=12)
        for row, tile in enumerate(pictures):
            sheet.paste(tile, (left, _HEADER + row * pitch))
    return sheet


def contact_sheet(*batches: Tensor) -> Image.Image:
    """`B C H W` images in rows of eight. Each image of a second batch goes below the first's."""
    from torchvision.utils import make_grid  # slow to import, and every model imports this module

    images = torch.cat([_enlarged(batch) for batch in batches], dim=2)
    return _tiles(make_grid(images, _COLUMNS, padding=_GAP, pad_value=0.87)[None])[0]


def check_picture(picture: str | PathLike[str]) -> Path:
    """Refuse a path that is not a PNG, or that holds a file that slotkit did not make."""
    return check_destination(picture, ".png", lambda path: signature_of(path) is not None)


def check_figure(figure: str | PathLike[str]) -> Path:
    """`check_picture` for a drawing that may also be a PDF or SVG file."""
    if (suffix := Path(figure).suffix) not in (".png", ".pdf", ".svg"):
        raise SlotkitError(f"{figure} must end in .png, .pdf or .svg.")
    if suffix == ".png":
        return check_picture(figure)
    return check_destination(figure, suffix, lambda path: FIGURE_MARK.encode() in path.read_bytes())


def save_picture(picture: Image.Image, path: Path, signature: str = "", **settings: int) -> None:
    """Write a PNG or JPEG that is marked as slotkit's, so that it is never taken for a photo."""
    buffer, comment, text = io.BytesIO(), MARK + signature, PngInfo()
    text.add_text("comment", comment)
    kind = "PNG" if path.suffix == ".png" else "JPEG"
    picture.save(buffer, kind, comment=comment, pnginfo=text, **settings)
    write_atomically(path, buffer.getvalue())


def tiles(images: Tensor, side: int) -> list[Image.Image]:
    """`B C H W` floats as square pictures."""
    return _tiles(_enlarged(images, side))


def _enlarged(images: Tensor, side: int = _TILE) -> Tensor:
    images = images.float().expand(-1, 3, -1, -1)
    return F.interpolate(images, (side, side), mode="bilinear", antialias=True)


def _tiles(images: Tensor) -> list[Image.Image]:
    levels = as_bytes(images).permute(0, 2, 3, 1)
    return [Image.fromarray(tile) for tile in levels.numpy(force=True)]
