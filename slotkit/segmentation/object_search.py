"""`ObjectSearch`: from whole photos to their objects, zooming in where those are small."""

import functools
import math
import threading
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

import torch
from PIL import Image
from pydantic import Field

from slotkit import crops, images, options
from slotkit.config.construction import construct
from slotkit.config.schema import Config
from slotkit.parts.kinds import Finder
from slotkit.pipeline import Pipeline
from slotkit.segmentation.canvas import Canvas, Sighting, enlarged, stacked
from slotkit.segmentation.embeddings import appearance, embed
from slotkit.segmentation.objects import Objects, renumbered
from slotkit.segmentation.segmenter import Photo, Prepared, Seen, Segmenter, within

Frame = tuple[int, int, int, int]
"""A view's box on the canvas, as `x0 y0 x1 y1`."""

_MOST_VIEWS_UNASKED = 20  # which allows a photo's quarters, and their quarters
_CANVAS_PIXELS = 4_500_000  # outlines are drawn at this size at most, unless zooming needs more
_VIEW = 0.6  # a zoomed view's side, as a share of its parent's, so that neighbours overlap
_LEAST_DETAIL = 0.9  # a view needs this many of the photo's pixels across each of the model's
_LEAST_SIDE_UNASKED = 400  # or a model with a small input would zoom into every ordinary photo
_SURE = 0.5  # a view with no score above this calls for a closer look
_SMALL = 0.004  # and so does such an object that is below this share of the view


class ObjectSearch(Segmenter):
    """A segmenter whose result for each photo is its `Objects`."""

    def __init__(
        self,
        model: Pipeline,
        num_slots: int | None,
        refine: bool,
        zoom: int | None,
        config: Config | None = None,
    ) -> None:
        spec = (config or model.config).finder
        self._finder: Finder = construct("finder", spec, model.sizes, "finder").eval()
        num_slots = self._finder.slots if num_slots is None else num_slots
        super().__init__(model, num_slots, refine, config)
        zoom = options.conform(zoom, Annotated[int, Field(ge=0, le=1000)] | None, "zoom")
        self._zoom, self._is_asked = _MOST_VIEWS_UNASKED if zoom is None else zoom, zoom is not None
        self._zooming = threading.Lock()  # one photo at a time, since each is held whole

    def finish(self, photo: Photo, prepared: Prepared, seen: Seen) -> Objects:
        size, open_photo = prepared.size, _opener(photo, prepared)
        model_pixels = self._model.config.model.image_size**2
        canvas = Canvas(within(size, max(_CANVAS_PIXELS, self._zoom * model_pixels)))
        height, width = canvas.labels.shape
        whole = (0, 0, width, height)
        sightings = list(self._sightings(seen, whole))
        for sighting in sightings:
            canvas.paint(sighting)
        is_worthwhile = self._is_asked or _needs_a_closer_look(sightings, whole)
        if is_worthwhile and 0 < len(self._closer_views(whole)) <= self._zoom:
            with self._zooming:
                self._zoom_in(canvas, whole, open_photo)

        ranked = canvas.ranked()
        labels = renumbered(canvas.labels, ranked, len(canvas.sightings))
        best = [canvas.sightings[number] for number in ranked]
        width = appearance(seen.features, self._model.target).shape[1]
        return Objects(
            labels=torch.from_numpy(crops.resize_labels(labels, size)),
            scores=torch.tensor([sighting.score for sighting in best], dtype=torch.float32),
            embeddings=stacked([sighting.embedding for sighting in best], width),
            slots=stacked([sighting.slot for sighting in best], seen.grouping.slots.shape[-1]),
            open_photo=open_photo,
        )

    def _sightings(self, seen: Seen, frame: Frame) -> Iterator[Sighting]:
        extras = {name: values[0] for name, values in seen.grouping.extras.items()}
        with torch.no_grad():
            found = self._finder(seen.masks[0], extras)
            looks = appearance(seen.features, self._model.target)
            embeddings = embed(found.margins[None] > 0, looks)[0].float().cpu()
        slots = seen.grouping.slots[0].float().cpu()
        for number in found.scores.argsort(descending=True, stable=True).tolist():
            margin = found.margins[number].float().numpy(force=True)
            if (margin > 0).any():
                window, inside = enlarged(margin, frame)
                score, slot = float(found.scores[number]), slots[found.slots[number]]
                if inside.any():
                    yield Sighting(window, inside, score, embeddings[number], slot)

    def _zoom_in(
        self, canvas: Canvas, whole: Frame, open_photo: Callable[[int], Image.Image]
    ) -> None:
        """Look at ever smaller views, a level at a time, for as long as the limit allows."""
        photo = open_photo(min(whole[2:]))
        across, down = photo.width / whole[2], photo.height / whole[3]
        waiting, left = deque([self._closer_views(whole)]), self._zoom
        while waiting and len(waiting[0]) <= left:
            frames = waiting.popleft()
            left -= len(frames)
            boxes = [(x0 * across, y0 * down, x1 * across, y1 * down) for x0, y0, x1, y1 in frames]
            views = [self.prepare(photo.crop(box)) for box in boxes]
            for frame, seen in zip(frames, self.see(views), strict=True):
                found = list(self._sightings(seen, frame))
                entire = [x for x in found if not _is_cut_off(x, frame, whole)]
                is_open = canvas.add_zoomed(entire) or not entire
                is_worthwhile = is_open and _needs_a_closer_look(found, frame)
                if (self._is_asked or is_worthwhile) and (closer := self._closer_views(frame)):
                    waiting.append(closer)

    def _closer_views(self, frame: Frame) -> list[Frame]:
        """Its four overlapping quarters, or two halves of a long one; none if they would blur."""
        x0, y0, x1, y1 = frame
        width, height = x1 - x0, y1 - y0
        columns = _halves(x0, x1) if 2 * width > height else [(x0, x1)]
        rows = _halves(y0, y1) if 2 * height > width else [(y0, y1)]
        side = math.sqrt((columns[0][1] - x0) * (rows[0][1] - y0))
        least = _LEAST_DETAIL * self._model.config.model.image_size
        least = least if self._is_asked else max(least, _LEAST_SIDE_UNASKED)
        if side < least or min(width, height) < 2:
            return []
        return [(left, top, right, bottom) for top, bottom in rows for left, right in columns]


def _halves(start: int, stop: int) -> list[tuple[int, int]]:
    length = round(_VIEW * (stop - start))
    return [(start, start + length), (stop - length, stop)]


def _needs_a_closer_look(sightings: list[Sighting], frame: Frame) -> bool:
    area = (frame[2] - frame[0]) * (frame[3] - frame[1])
    sure = [sighting for sighting in sightings if sighting.score > _SURE]
    return not sure or any(sighting.area < _SMALL * area for sighting in sure)


def _is_cut_off(sighting: Sighting, frame: Frame, whole: Frame) -> bool:
    """Whether it touches a border of its view that is not the photo's own."""
    (rows, columns), inside = sighting.window, sighting.inside
    reached = (columns.start, rows.start, columns.stop, rows.stop)
    edges = (inside[:, 0], inside[0], inside[:, -1], inside[-1])
    sides = zip(reached, frame, whole, edges, strict=True)
    return any(ours == theirs != photos and edge.any() for ours, theirs, photos, edge in sides)


def _opener(photo: Any, prepared: Prepared) -> Callable[[int], Image.Image]:
    """Results keep only the path of a file, so that a long list of them stays small."""
    if prepared.image is None:
        return functools.partial(images.open_photo, Path(photo).absolute())
    # Copied, since a caller may fill the same array with the next frame.
    return functools.partial(_kept, prepared.image.copy())


def _kept(photo: Image.Image, at_least: int) -> Image.Image:
    return photo
