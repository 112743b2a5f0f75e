"""`Objects`, the result of `model.objects`, and `Object`, one of them."""

import functools
import io
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import attrs
import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor

from slotkit import crops
from slotkit.pictures import PALETTE, overlay

_OVERLAY_SIDE = 2048


@attrs.frozen(eq=False)
class Object:
    """One of `Objects`: its `mask`, `box`, `score`, `embedding`, `slot` and `id`."""

    mask: Tensor = attrs.field(repr=False)
    box: Tensor
    score: float
    embedding: Tensor = attrs.field(repr=False)
    slot: Tensor = attrs.field(repr=False)
    id: int | None = None


@attrs.frozen(kw_only=True, eq=False, repr=False)
class Objects:
    """The `n` objects of a photo, best first. No two overlap. All tensors are on the CPU.

    `found[0]` is an [`Object`][slotkit.Object]. A slice, a list of numbers or a mask of booleans
    gives the `Objects` that it picks, as in `found[found.scores > 0.5]`.

    Attributes:
        labels: `H W`, with 0 for background and `i + 1` for object `i`. They are bytes, or 32-bit
            integers where there are over 255 objects.
        scores: `n`, from 0 to 1.
        embeddings: `n E`, of length 1. Their products compare objects, between photos too.
        slots: `n S`. The pieces of one slot's mask share it.
        ids: `n` numbers from 1 up, which objects keep from frame to frame. Only
            [`track`][slotkit.Model.track] gives them.
    """

    labels: Tensor
    scores: Tensor
    embeddings: Tensor
    slots: Tensor
    ids: Tensor | None = None
    # Gives the photo, with at least the short side that it is asked for.
    _open_photo: Callable[[int], Image.Image]

    def __len__(self) -> int:
        return len(self.scores)

    def __iter__(self) -> Iterator[Object]:
        return (self[number] for number in range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        chosen = torch.arange(len(self))[index]
        if chosen.ndim == 0:
            number = int(chosen)
            mask, score = self.labels == number + 1, float(self.scores[number])
            vectors = self.embeddings[number], self.slots[number]
            own_id = None if self.ids is None else int(self.ids[number])
            return Object(mask, self.boxes[number], score, *vectors, own_id)
        labels = torch.from_numpy(renumbered(self.labels.numpy(), chosen.tolist(), len(self)))
        rows = {name: getattr(self, name)[chosen] for name in ("scores", "embeddings", "slots")}
        ids = None if self.ids is None else self.ids[chosen]
        return attrs.evolve(self, labels=labels, ids=ids, **rows)

    def __repr__(self) -> str:
        height, width = self.labels.shape
        return f"Objects({len(self)} in a photo of {width}×{height})"

    @property
    def masks(self) -> Tensor:
        """`n H W` booleans, made each time from `labels`."""
        return self.labels == torch.arange(1, len(self) + 1).to(self.labels)[:, None, None]

    @property
    def id_labels(self) -> Tensor:
        """`labels` with each tracked object's id in place of its number in this frame."""
        if self.ids is None:
            return self.labels
        ids = np.array([0, *self.ids.tolist()])
        return torch.from_numpy(ids.astype(_label_type(ids.max())).take(self.labels.numpy()))

    @functools.cached_property
    def boxes(self) -> Tensor:
        """`n 4`, as `x0 y0 x1 y1` in pixels: `mask[y0:y1, x0:x1]` just holds the object."""
        from scipy import ndimage  # slow to import

        found = ndimage.find_objects(self.labels.numpy(), len(self)) if len(self) else []
        corners = [(x.start, y.start, x.stop, y.stop) for y, x in found]
        return torch.tensor(corners, dtype=torch.long).view(-1, 4)

    def overlay(self) -> Image.Image:
        """The photo with each object tinted, boxed and labelled, at up to 2,048 pixels a side."""
        scale = min(1.0, _OVERLAY_SIDE / max(self.labels.shape))
        size = crops.shrunk(self.labels.shape, scale)
        photo = self._open_photo(min(size)).resize(size[::-1], Image.Resampling.BILINEAR)
        labels = crops.resize_labels(self.id_labels.numpy(), size)
        picture = overlay(photo, labels.astype(np.uint8))  # colours repeat after 256
        picture.paste(photo.point(lambda value: 0.6 * value), mask=Image.fromarray(labels == 0))
        pen, line = ImageDraw.Draw(picture), max(1, min(size) // 400)
        for number, box in enumerate((self.boxes * scale).tolist()):
            label = number + 1 if self.ids is None else int(self.ids[number])
            colour = tuple(PALETTE[label % len(PALETTE)].tolist())
            pen.rectangle(
                (*box[:2], max(box[0], box[2] - 1), max(box[1], box[3] - 1)), None, colour, line
            )
            if box[2] - box[0] > 24 * line:
                text = f"{self.scores[number]:.2f}" if self.ids is None else f"#{label}"
                pen.text(
                    (box[0] + 2, box[1]),
                    text,
                    font_size=11 * line,
                    stroke_width=line,
                    stroke_fill=0,
                )
        return picture

    def _repr_jpeg_(self) -> bytes:
        buffer = io.BytesIO()
        self.overlay().save(buffer, "JPEG", quality=88)
        return buffer.getvalue()

    def to_coco(self, image_id: int | str = 1, category_id: int = 1) -> list[dict[str, Any]]:
        """A COCO result for each object, ready for JSON. Masks are compressed run lengths."""
        results = []
        for number, (x0, y0, x1, y1) in enumerate(self.boxes.tolist()):
            inside = self.labels[y0:y1, x0:x1].numpy() == number + 1
            results.append(
                {
                    "image_id": image_id,
                    "category_id": category_id,
                    "segmentation": run_lengths(inside, (y0, x0), self.labels.shape),
                    "bbox": [x0, y0, x1 - x0, y1 - y0],
                    "area": int(inside.sum()),
                    "score": round(float(self.scores[number]), 6),
                }
            )
        return results


def renumbered(labels: np.ndarray, kept: Sequence[int], count: int) -> np.ndarray:
    """The labels of `count` objects with only these left, numbered from 1 in this order."""
    numbers: np.ndarray = np.zeros(count + 1, _label_type(len(kept)))
    numbers[np.array(kept, int) + 1] = np.arange(1, len(kept) + 1)
    return numbers.take(labels)


def _label_type(count: int) -> type:
    return np.uint8 if count <= 255 else np.int32


def run_lengths(inside: np.ndarray, corner: tuple[int, int], size: Any) -> dict[str, Any]:
    """COCO's compressed run lengths of a mask that is empty outside a box at `corner`, as `y x`.

    Only the box is read, so the time does not grow with the photo times its number of objects.
    """
    from pycocotools import mask as tools

    height, width = size
    columns, rows = np.nonzero(np.diff(inside.T, axis=1, prepend=False, append=False))
    places, counts = np.unique(
        (columns + corner[1]) * height + rows + corner[0], return_counts=True
    )
    # A run that ends at the foot of a column and starts again at the head of the next is one run.
    changes = places[(counts == 1) & (places < height * width)]
    lengths = np.diff(changes, prepend=0, append=height * width).tolist()
    packed = tools.frPyObjects({"size": [height, width], "counts": lengths}, height, width)
    return {"size": [height, width], "counts": packed["counts"].decode()}
