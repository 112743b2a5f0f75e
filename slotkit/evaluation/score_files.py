"""`score`: scoring mask files from other code, by the same protocol as slotkit's models."""

from collections.abc import Iterator, Sequence
from os import PathLike
from pathlib import Path

import attrs
import numpy as np
import torch

from slotkit import options
from slotkit._utils.console import in_batches
from slotkit._utils.errors import SlotkitError
from slotkit._utils.processes import process_group
from slotkit.config.merging import Overrides, changes_of
from slotkit.config.schema import Source, Void
from slotkit.data.splits import open_dataset
from slotkit.evaluation.clips import ClipComparison, frame_size
from slotkit.evaluation.comparison import Comparison, LabelComparison
from slotkit.evaluation.mask_files import Frame, MaskFiles
from slotkit.evaluation.report import Report
from slotkit.evaluation.tally import Outputs, scored_rows, tally
from slotkit.loading import locate
from slotkit.metrics.mask_layouts import Layout
from slotkit.registry import installed


def score(
    masks: str | PathLike[str],
    data: str | PathLike[str] | None = None,
    *,
    like: Source | None = None,
    split: str | None = None,
    void: Void | None = None,
    frame: Frame | None = None,
    layout: Layout | None = None,
    report: str | PathLike[str] | None = None,
    csv: str | PathLike[str] | None = None,
    overrides: Overrides = (),
) -> Report:
    """Score masks from any other code. The report's one source is `masks`.

    Args:
        masks: A folder with `ID.png`, `ID.tif` or `ID.npy` for each image, or an `.npz` file by ID.
            Each holds labels `H W`, a colour picture of them, or masks `K h w` or `h w K`. For
            video, `CLIP/FRAME.png` holds each frame's ids, with 0 for background.
        data: The data set's folder.
        like: The recipe or run whose data set, protocol and metrics to take. The installed
            recipes set the default.
        split: `eval.split`, by default `"val"`.
        void: `eval.void`, by default `"ignore"`.
        frame: What each mask shows: the centre `"crop"`, or the `"whole"` image. By default a
            square mask shows the crop, and one of the image's own shape all of it.
        layout: What each array holds: `"labels"`, with a segment for each value or colour, or a
            stack of masks, `"khw"` or `"hwk"`. By default its shape and values decide.
        report: An HTML file for the scores and each image's masks, worst first.
        csv: A file for each image's scores.
        overrides: Other changes to the config, such as `["data=coco"]`.
    """
    outputs, frame = Outputs(report, csv), options.conform(frame, Frame | None, "frame")
    layout = options.conform(layout, Layout | None, "layout")
    like = like or installed().defaults["score"]
    config, _ = locate(like, changes_of(overrides, data, {"eval.split": split, "eval.void": void}))
    settings = config.eval
    if settings.refine:
        raise SlotkitError("score takes masks as they are. Set eval.refine=false.")
    if settings.whole:
        raise SlotkitError("score compares centre crops, as the papers do. Set eval.whole=false.")
    dataset = open_dataset(config, settings.split)
    subset, clips = scored_rows(config, dataset), list(dataset.clips.values())
    if clips:
        subset = np.concatenate([clips[row] for row in subset])
        layout = layout or "labels"
    files = MaskFiles(Path(masks).expanduser(), dataset, subset, frame, layout)

    def compare_images(indices: Sequence[int], label: str) -> Iterator[Comparison]:
        for chunk in in_batches(indices, config.eval_batch_size, label):
            labels = torch.stack([files.labels(index, settings.mask_size) for index in chunk])
            yield LabelComparison(dataset, chunk, settings, {"masks": labels})

    def compare_clips(indices: Sequence[int], label: str) -> Iterator[Comparison]:
        for (frames,) in in_batches([clips[index] for index in indices], 1, label):
            size = frame_size(dataset, frames, settings)
            labels = torch.stack([files.whole_labels(index, size) for index in frames])
            yield ClipComparison(dataset, frames, settings, {"masks": labels})

    compare = compare_clips if clips else compare_images
    result = tally(config, dataset, compare, None, ["masks"])
    frames = sorted(set().union(*process_group().each(lambda: files.frames)))
    result = attrs.evolve(result, protocol=result.protocol | {"refine": None, "frames": frames})
    if process_group().is_main:
        outputs.write(result, str(masks), config, dataset, compare)
    return result
