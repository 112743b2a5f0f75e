"""`score_objects`: class-agnostic mask AP and AR of a model's objects, through pycocotools."""

import contextlib
import copy
import io
import time
from collections.abc import Mapping
from os import PathLike
from typing import Any

import attrs
import numpy as np
from pycocotools import mask as tools
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from slotkit._utils.console import in_batches
from slotkit._utils.devices import scoring_precision
from slotkit._utils.errors import SlotkitError
from slotkit.config.merging import Overrides, changes_of
from slotkit.config.schema import Source, read_config
from slotkit.data.splits import open_dataset
from slotkit.inference import open_model
from slotkit.metrics.mask_scores import middle_95_percent
from slotkit.model import Model
from slotkit.segmentation.folders import results_of
from slotkit.segmentation.object_search import ObjectSearch

_RESAMPLES = 200
_CURVES = ("precision", "recall")
_MOST_OBJECTS = 100  # COCO's limit on the results that count in an image


@attrs.frozen(kw_only=True, eq=False)
class ObjectScores:
    """The result of [`score_objects`][slotkit.score_objects].

    Attributes:
        caption: A line that names the images and the protocol.
        images: How many were scored.
        scores: `ap` and `ar`, as means over IoUs from 0.5 to 0.95; and `ap50`, at an IoU of 0.5.
        intervals: The 95% bootstrap interval of each, over images.
        seconds: The mean time that it took to find a photo's objects.
        unreadable: Files that were left out, with the reason for each.
    """

    caption: str
    images: int
    scores: dict[str, float]
    intervals: dict[str, tuple[float, float]]
    seconds: float
    unreadable: Mapping[str, str]

    def to_dict(self) -> dict[str, Any]:
        """What `slotkit eval --objects --json` prints."""
        return attrs.asdict(attrs.evolve(self, unreadable=dict(self.unreadable)))


def score_objects(
    source: Source | Model,
    data: str | PathLike[str] | None = None,
    *,
    split: str | None = None,
    refine: bool = True,
    zoom: int | None = None,
    overrides: Overrides = (),
) -> ObjectScores:
    """Score [`model.objects`][slotkit.Model.objects] on whole images, by COCO's mask AP and AR.

    All objects count as one class. As in COCO, up to 100 count in an image, and one that lies on a
    crowd is neither right nor wrong. Void pixels are background.

    Args:
        source: A run, a model, or a recipe.
        data: The data set's folder; by default the one that the run was trained on.
        split: `eval.split`, by default `"val"`.
        refine: Snap the masks to the images' edges, as `objects` does by default.
        zoom: The most zoomed views of an image.
        overrides: Other changes to the config, such as `["data=coco"]`.
    """
    loaded = open_model(source, changes_of(overrides, data, {"eval.split": split}))
    precision = scoring_precision(loaded.config.eval.precision, loaded.model.device)
    # Counting void as background keeps COCO's crowds, which AP needs to know of.
    config = read_config(loaded.config, {"eval.void": "background", "eval.precision": precision})
    dataset = open_dataset(config, config.eval.split)
    indices = dataset.scored_subset(config.eval.images).tolist()
    search = ObjectSearch(loaded.model, None, refine, zoom, config)
    truths, results, seconds = list[dict](), list[dict](), 0.0
    for (index,) in in_batches(indices, 1, "Finding objects"):
        for one in dataset.true_objects(index):
            runs = tools.encode(np.asfortranarray(one.mask, np.uint8))
            facts = {"segmentation": runs, "area": int(tools.area(runs)), "iscrowd": one.is_crowd}
            truths.append(facts | {"id": len(truths) + 1, "image_id": index, "category_id": 1})
        began = time.perf_counter()
        found = results_of(search, dataset.whole(index))
        seconds += time.perf_counter() - began
        results += found.to_coco(index)
    if all(truth["iscrowd"] for truth in truths):
        raise SlotkitError(f"No image in '{config.eval.split}' has an object: nothing to score.")

    matches = _matches(indices, truths, results)
    random = np.random.default_rng(0)
    draws = random.integers(len(indices), size=(_RESAMPLES, len(indices)))
    resampled = [_summary(matches, draw) for draw in draws]
    scores = _summary(matches, np.arange(len(indices)))
    which = f"{len(indices):,} whole {dataset.split_name or config.eval.split} images"
    how = "refined" if refine else "unrefined"
    how += "" if zoom is None else f", up to {zoom} zoomed views"
    return ObjectScores(
        caption=f"{which} of {config.data['name']}; one class, {how}, in {precision}",
        images=len(indices),
        scores=scores,
        intervals={name: middle_95_percent([x[name] for x in resampled]) for name in scores},
        seconds=seconds / len(indices),
        unreadable=dataset.unreadable,
    )


def _matches(indices: list[int], truths: list[dict], results: list[dict]) -> COCOeval:
    """pycocotools' matching of results to true objects, image by image."""
    results = [result | {"id": number, "iscrowd": 0} for number, result in enumerate(results, 1)]
    sides = [COCO(), COCO()]
    with contextlib.redirect_stdout(io.StringIO()):  # it prints its progress
        for side, annotations in zip(sides, (truths, results), strict=True):
            images = [{"id": index, "height": 0, "width": 0} for index in indices]
            side.dataset = {"images": images, "annotations": annotations, "categories": [{"id": 1}]}
            side.createIndex()
        matches = COCOeval(*sides, "segm")
        matches.params.areaRng, matches.params.maxDets = [[0, 1e10]], [_MOST_OBJECTS]
        matches.evaluate()
    return matches


def _summary(matches: COCOeval, rows: np.ndarray) -> dict[str, float]:
    """The scores over these of the images, which may repeat."""
    sample = copy.copy(matches)
    sample.evalImgs = [matches.evalImgs[row] for row in rows]
    with contextlib.redirect_stdout(io.StringIO()):
        sample.accumulate()
    precision, recall = (np.where(x < 0, np.nan, x) for x in map(sample.eval.get, _CURVES))
    return {
        "ap": float(precision.mean()),
        "ap50": float(precision[0].mean()),
        "ar": float(recall.mean()),
    }
