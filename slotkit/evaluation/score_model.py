"""`evaluate`: scoring a model on a data set, and recording the scores in its run."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from os import PathLike
from typing import Any

from PIL import Image

from slotkit import options
from slotkit._utils.devices import scoring_precision
from slotkit._utils.errors import warn
from slotkit._utils.processes import process_group
from slotkit.config.merging import Overrides, changes_of
from slotkit.config.schema import Source, Void
from slotkit.data.dataset import Dataset, scattered
from slotkit.data.loader import Batch
from slotkit.data.splits import open_dataset
from slotkit.evaluation.clips import ClipComparison, frame_size, tracked_labels
from slotkit.evaluation.comparison import Comparison, ModelComparison
from slotkit.evaluation.report import Report
from slotkit.evaluation.tally import Outputs, columns_of, metrics_of, tally
from slotkit.evaluation.whole_images import WholeComparison, WholeImages
from slotkit.inference import LoadedModel, open_model
from slotkit.metrics.collapse import ONE_SLOT, is_one_slot
from slotkit.model import Model
from slotkit.pictures import check_picture, contact_sheet, save_picture, slot_sheet
from slotkit.runs.card import write_card

_PICTURED_PAIRS, _PICTURED_ROWS = 24, 8


def evaluate(
    source: Source | Model,
    data: str | PathLike[str] | None = None,
    *,
    split: str | None = None,
    void: Void | None = None,
    refine: bool | None = None,
    whole: bool | None = None,
    report: str | PathLike[str] | None = None,
    csv: str | PathLike[str] | None = None,
    picture: str | PathLike[str] | None = None,
    overrides: Overrides = (),
) -> Report:
    """Score a model by its config's metrics. A run's scores also go to its log and model card.

    Under a launcher, call it in each process: they share the images out.

    Args:
        source: A run, a model, or a recipe, which is scored untrained.
        data: The data set's folder; by default the one that the run was trained on.
        split: `eval.split`, by default `"val"`.
        void: `eval.void`, by default `"ignore"`.
        refine: `eval.refine`: refine the masks before scoring. By default they are not.
        whole: `eval.whole`: score whole images. By default, as in the papers, their centre crops.
        report: An HTML file for the scores and each image's masks, worst first.
        csv: A file for each image's scores.
        picture: A PNG file for a sample of the split: inputs above their reconstructions where
            those are scored, and otherwise their masks.
        overrides: Other changes to the config, such as `["model.num_slots=4"]`.
    """
    named = {"eval.split": split, "eval.void": void, "eval.refine": refine, "eval.whole": whole}
    changes = changes_of(overrides, data, named)
    outputs, path = Outputs(report, csv), check_picture(picture) if picture else None
    loaded = open_model(source, changes)
    model, config = loaded.model, loaded.config
    dataset = open_dataset(config, config.eval.split)
    try_scoring(loaded, dataset)  # so that a bad config fails before the whole split is encoded
    result = score_model(loaded, dataset)
    warn_of_collapse(loaded, dataset)
    record(loaded, result, changes)
    if process_group().is_main:
        title = str(source) if isinstance(source, str | PathLike) else "A slotkit model"
        with model.evaluating():
            outputs.write(result, title, config, dataset, partial(_compare, loaded, dataset))
            if path is not None:
                save_picture(_sheet(loaded, dataset, "reconstruction" in result.per_image), path)
    return result


def record(loaded: LoadedModel, report: Report, changes: Mapping[str, Any]) -> None:
    """Add the scores to the run's log and model card, with a hash of the scored weights."""
    if process_group().is_main and (run := loaded.run) and run.is_writable:
        facts = {"weights": loaded.weights_hash, "overrides": options.storable(changes)}
        run.log(loaded.step or 0, **facts, **report.to_dict())
        write_card(run)


def warn_of_collapse(loaded: LoadedModel, dataset: Dataset) -> None:
    """Warn if one slot takes the whole image in every image of a small sample.

    Uniform or constant masks get no warning, since untrained models and baselines have them.
    """
    scored = dataset.scored_subset(loaded.config.eval.images)
    for index in scored[scattered(len(scored), _PICTURED_ROWS)].tolist():
        masks = next(iter(loaded.output(dataset, [index]).masks.values()), None)
        # For a healthy model, the first image settles it.
        if masks is None or not is_one_slot(masks):
            return
    warn(f"The slots have collapsed: {ONE_SLOT}.")


def try_scoring(loaded: LoadedModel, dataset: Dataset) -> None:
    """Score a single image, to raise any error in the config early."""
    first, (seen, kind) = dataset.scored_subset(1).tolist(), _as_seen(loaded, dataset)
    with loaded.model.evaluating():
        batch = loaded.loader(seen, keep=False)([(first[0], 0)])
        comparison = (
            _compare_clip(loaded, dataset, first, iter([batch]))
            if dataset.clips
            else kind(seen, first, loaded, batch)
        )
        columns_of(metrics_of(loaded.config, dataset), [comparison])


def score_model(loaded: LoadedModel, dataset: Dataset) -> Report:
    model, config = loaded.model, loaded.config
    is_frozen = model.encoder.identity() is not None
    precision = scoring_precision(config.eval.precision, model.device) if is_frozen else "float32"
    with model.evaluating():
        compare = partial(_compare, loaded, dataset)
        return tally(config, dataset, compare, precision, ("attention", "decoder"))


def _compare(
    loaded: LoadedModel, dataset: Dataset, indices: Sequence[int], label: str
) -> Iterator[Comparison]:
    """Call it, and read its results, within `model.evaluating`."""
    if not dataset.clips:
        yield from compare_images(loaded, dataset, indices, label)
        return
    clips, (seen, _) = list(dataset.clips.values()), _as_seen(loaded, dataset)
    frames = [frame for index in indices for frame in clips[index]]
    batches = (batch for _, batch in loaded.batches(seen, frames, label, alone=True))
    for index in indices:
        yield _compare_clip(loaded, dataset, clips[index], islice(batches, len(clips[index])))
    next(batches, None)  # which ends the progress bar


def compare_images(
    loaded: LoadedModel, dataset: Dataset, indices: Sequence[int], label: str
) -> Iterator[Comparison]:
    seen, kind = _as_seen(loaded, dataset)
    for chunk, batch in loaded.batches(seen, indices, label, alone=seen is not dataset):
        yield kind(seen, chunk, loaded, batch)


def _compare_clip(
    loaded: LoadedModel, dataset: Dataset, frames: Sequence[int], batches: Iterator[Batch]
) -> Comparison:
    settings = loaded.config.eval
    labels = tracked_labels(loaded, batches, frame_size(dataset, frames, settings))
    return ClipComparison(dataset, frames, settings, labels)


def _as_seen(loaded: LoadedModel, dataset: Dataset) -> tuple[Dataset, type[ModelComparison]]:
    """The images that the model gets, and their comparison: whole for clips or `eval.whole`."""
    is_whole = (loaded.config.eval.whole or dataset.clips) and dataset.size(0) is not None
    if is_whole:
        return WholeImages(dataset, loaded.model), WholeComparison
    return dataset, ModelComparison


def _sheet(loaded: LoadedModel, dataset: Dataset, pairs: bool) -> Image.Image:
    model, count = loaded.model, _PICTURED_PAIRS if pairs else _PICTURED_ROWS
    output = loaded.output(dataset, dataset.subset(count).tolist())
    if not pairs:
        return slot_sheet(model, output)
    inputs, reconstructions = output.features.inputs, model.reconstruct(output)
    return contact_sheet(model.target.picture(inputs), model.target.picture(reconstructions))
