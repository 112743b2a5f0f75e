"""`figure`: chosen photos, their true masks and several runs' masks, side by side."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from slotkit import crops, images
from slotkit._utils.errors import SlotkitError
from slotkit.config.merging import Overrides, changes_of
from slotkit.data.dataset import VOID, Dataset
from slotkit.data.splits import open_dataset
from slotkit.evaluation.comparison import Comparison
from slotkit.evaluation.score_model import compare_images
from slotkit.experiments.compare_runs import locate_all, require_one_protocol
from slotkit.experiments.seed_groups import renamed, rows_of
from slotkit.inference import open_model
from slotkit.metrics import Overlaps
from slotkit.pictures import check_figure, overlay, truth_overlay
from slotkit.segmentation.folders import Paths

_USUAL_IMAGES, _MOST_IMAGES = 6, 64
_SIDE = 320


def figure(
    runs: Paths,
    data: str | PathLike[str] | None = None,
    *,
    out: str | PathLike[str],
    images: Sequence[str] = (),
    names: Mapping[str, str] | None = None,
    masks: Literal["attention", "decoder"] | None = None,
    overrides: Overrides = (),
) -> Path:
    """Draw a row for each image: the photo, its truth, and the masks that `evaluate` would score.

    Of runs that differ only in their seeds, the first is drawn. A slot takes the colour of the true
    object that it is matched to.

    Args:
        runs: Runs, folders of runs, or recipes, as for [`compare`][slotkit.compare].
        data: The data set's folder; by default the one that they were trained on.
        out: The PNG, PDF or SVG file.
        images: Up to 64 ids of `eval.split`, as a report shows them. By default, six at random.
        names: New titles for columns, by their present title or by one of their runs.
        masks: Which masks to draw; by default the attention, where a model has it.
        overrides: Changes to every run's config, such as `["eval.refine=true"]`.
    """
    from slotkit.experiments.plots import plot_grid  # matplotlib is slow to import

    path, changes = check_figure(out), changes_of(overrides, data)
    located = locate_all(runs, changes)
    require_one_protocol({source: config for source, (config, _) in located.items()})
    columns: list[tuple[str, Sequence[Image.Image]]] = []
    for name, (source, *_) in renamed(rows_of(located), names or {}).items():
        loaded = open_model(source, changes)
        if not loaded.model.target.takes_images:
            raise SlotkitError(f"The inputs of {source} are not images, so they cannot be drawn.")
        dataset, pictures = open_dataset(loaded.config, loaded.config.eval.split), []
        with loaded.model.evaluating():
            for batch in compare_images(loaded, dataset, _chosen(dataset, images), "Drawing"):
                kind: str = str(masks or min(batch.labels))  # "attention" comes first
                if kind not in batch.labels:
                    raise SlotkitError(f"{source} has no {kind} masks.")
                pictures += [_row(batch, row, x) for row, x in enumerate(batch.labels[kind])]
        photos, truths, found = zip(*pictures, strict=True)
        columns = [*(columns or [("Image", photos), ("Truth", truths)]), (name, found)]
    plot_grid(columns, path)
    return path


def _chosen(dataset: Dataset, ids: Sequence[str]) -> list[int]:
    ids = [ids] if isinstance(ids, str) else ids
    if len(ids) > _MOST_IMAGES:
        raise SlotkitError(f"A figure holds up to {_MOST_IMAGES} images, not {len(ids)}.")
    places = {name: index for index, name in enumerate(dataset.ids)}
    if wrong := [name for name in ids if name not in places]:
        raise SlotkitError(
            f"This split has no image '{wrong[0]}'. Its ids are as {dataset.ids[0]}."
        )
    return [places[name] for name in ids] or dataset.scored_subset(_USUAL_IMAGES).tolist()


def _row(batch: Comparison, row: int, labels: Tensor) -> tuple[Image.Image, ...]:
    """One image's photo, truth and masks."""
    truth = batch.truth.classes if batch.truth.instances is None else batch.truth.instances
    if truth is None or truth.ndim != 3:
        raise SlotkitError("This data set has no true masks to draw.")
    size = crops.resized_for_crop(labels.shape, _SIDE)
    is_cropped = batch.dataset.size(index := batch.indices[row]) is not None
    photo = images.from_memory(batch.inputs[row])
    if is_cropped and isinstance(file := batch.dataset.whole(index), Path):  # which is sharper
        photo = images.from_memory(crops.crop_photo(images.open_photo(file), _SIDE))
    photo = photo.resize(size[::-1], Image.Resampling.BICUBIC)
    colours = _in_colours_of(labels.numpy(force=True), truth[row].numpy())
    return (
        photo,
        truth_overlay(photo, truth[row]),
        overlay(photo, crops.resize_labels(colours, size)),
    )


def _in_colours_of(labels: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Renumber the slots after the true segments that they match. The others get unused numbers."""
    slots, places = np.unique(labels, return_inverse=True)
    segments = np.setdiff1d(truth, [VOID])
    numbers = np.resize(np.setdiff1d(np.arange(VOID + 1), segments), len(slots))
    ious = Overlaps.count(labels, truth, "bench").ious
    rows, columns = linear_sum_assignment(ious, maximize=True)
    numbers[columns] = segments[rows]
    return numbers.astype(np.uint8)[places].reshape(labels.shape)
