"""Segmenting many photos in batches, and writing their label and overlay files."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from os import PathLike
from pathlib import Path
from typing import Any

import attrs
import numpy as np
import torch
from PIL import Image
from torch import Tensor

from slotkit import crops, images
from slotkit._utils.console import in_batches
from slotkit._utils.devices import reuse_memory
from slotkit._utils.errors import SlotkitError, warn
from slotkit._utils.files import clear_leftovers
from slotkit.pictures import label_image, overlay, save_picture
from slotkit.segmentation.coco_file import CocoFile
from slotkit.segmentation.naming import Destination, common_folder, destinations, list_photos
from slotkit.segmentation.objects import Objects
from slotkit.segmentation.segmenter import Photo, Prepared, Seen, Segmenter

Paths = str | PathLike[str] | Sequence[str | PathLike[str]]

_OVERLAY_SIDE = 4096
_MAX_WORKERS = 4  # limits the memory, since each worker holds a whole photo


@attrs.frozen(eq=False)
class Segmented:
    """The result of [`segment`][slotkit.segment].

    Attributes:
        files: The paths of each photo's `labels` and `overlay`.
        unreadable: Photos that could not be read, or their results written, with each reason.
    """

    files: dict[Path, Destination]
    unreadable: dict[Path, str]


@attrs.frozen(eq=False)
class Plan:
    """The files for each photo's results, and any COCO file for them all."""

    files: dict[Path, Destination]
    coco: CocoFile | None


def plan(photos: Paths, out: str | PathLike[str], coco: str | PathLike[str] | None = None) -> Plan:
    """Find the photos, and choose the files for each one's results."""
    given = [photos] if isinstance(photos, str | PathLike) else photos
    if not isinstance(given, Sequence) or not all(isinstance(p, str | PathLike) for p in given):
        raise SlotkitError("Results are named after their photos, so out needs photos as paths.")
    sources, out = [Path(source).expanduser() for source in given], Path(out).expanduser()
    if out.exists() and not out.is_dir():
        raise SlotkitError(f"{out} is a file. The results need a folder.")
    files = destinations(sources, list_photos(sources), out)
    return Plan(files, None if coco is None else CocoFile(coco, common_folder(sources)))


def write_results(segmenter: Segmenter, planned: Plan) -> Segmented:
    reuse_memory()
    files, unreadable = planned.files, dict[Path, str]()
    for folder in {file.labels.parent for file in files.values()}:
        clear_leftovers(folder)

    def write(path: Path, result: Tensor | Objects) -> tuple[Path, str | None]:
        if planned.coco is not None and isinstance(result, Objects):
            planned.coco.add(path, result)
        return path, _try_writing(path, result, files[path])

    for photo, failure in _stream(segmenter, list(files), unreadable, write):
        if failure:
            unreadable[photo] = failure
            warn(failure)
    done = {photo: file for photo, file in files.items() if photo not in unreadable}
    if planned.coco is not None:
        planned.coco.write(list(done))
    return Segmented(done, unreadable)


def results_of(segmenter: Segmenter, photos: Photo | Sequence[Photo]) -> Any:
    """One result for one photo, a list for a list or a batch, and an iterator for a folder."""
    if isinstance(photos, str | PathLike):
        photos = Path(photos).expanduser()
        if photos.is_dir():
            return _stream(segmenter, list_photos([photos]), {}, lambda *pair: pair)
    if is_batch(photos):
        photos = list(photos)  # type: ignore[arg-type]
    if not isinstance(photos, list | tuple):
        return results_of(segmenter, [photos])[0]
    results: list[Any] = []
    for start in range(0, len(photos), segmenter.batch_size):
        batch = photos[start : start + segmenter.batch_size]
        prepared = list(map(segmenter.prepare, batch))
        results += map(segmenter.finish, batch, prepared, segmenter.see(prepared), strict=True)
    return results


def is_batch(photos: object) -> bool:
    return isinstance(photos, Tensor | np.ndarray) and photos.ndim == 4 and len(photos) > 0


def _stream[T](
    segmenter: Segmenter,
    paths: list[Path],
    unreadable: dict[Path, str],
    finish: Callable[[Path, Any], T],
) -> Iterator[T]:
    """Segment `paths` in batches, and yield `finish(path, result)` for each readable photo."""

    def prepare(path: Path) -> Prepared | str:
        try:
            return segmenter.prepare(path)
        except SlotkitError as error:
            return str(error)

    def conclude(path: Path, photo: Prepared, seen: Seen) -> T:
        return finish(path, segmenter.finish(path, photo, seen))

    with ThreadPoolExecutor(min(_MAX_WORKERS, torch.get_num_threads())) as pool:
        for chunk in in_batches(paths, segmenter.batch_size, "Segmenting"):
            ready = {}
            for path, photo in zip(chunk, pool.map(prepare, chunk), strict=True):
                if isinstance(photo, str):
                    unreadable[path] = photo
                    warn(photo)
                else:
                    ready[path] = photo
            yield from pool.map(conclude, ready, ready.values(), segmenter.see([*ready.values()]))


def _try_writing(path: Path, result: Tensor | Objects, files: Destination) -> str | None:
    """Write a photo's results. A failure is returned as text, so that the other photos go on."""
    labels = (result.labels if isinstance(result, Objects) else result).numpy()
    try:
        save_picture(label_image(labels), files.labels, files.signature, compress_level=3)
        picture = result.overlay() if isinstance(result, Objects) else _overlay(path, labels)
        save_picture(picture, files.overlay, files.signature, quality=88)
    except (SlotkitError, OSError) as error:
        return f"The results of {path} are not written: {str(error).rstrip('.')}."
    return None


def _overlay(path: Path, labels: np.ndarray) -> Image.Image:
    height, width = crops.shrunk(labels.shape, _OVERLAY_SIDE / max(labels.shape))
    photo = images.open_photo(path, at_least=min(height, width))
    photo = photo.resize((width, height), Image.Resampling.BILINEAR)
    return overlay(photo, crops.resize_labels(labels, (height, width)))
