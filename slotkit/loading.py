"""`load`, `segment` and `track`: opening a model, and applying it to photos or videos."""

from collections.abc import Mapping
from functools import partial
from os import PathLike

from slotkit import weights
from slotkit._utils.devices import best_device
from slotkit._utils.errors import SlotkitError, warn
from slotkit.config.merging import Overrides
from slotkit.config.schema import Config, Source, read_config
from slotkit.model import Model, seeded_model
from slotkit.registry import available, installed
from slotkit.runs import hub
from slotkit.runs.folder import Run
from slotkit.runs.provenance import require_same_sources, sources_of
from slotkit.segmentation.folders import Paths, Segmented, plan, write_results
from slotkit.segmentation.object_search import ObjectSearch
from slotkit.segmentation.segmenter import Segmenter
from slotkit.tracking import writing
from slotkit.tracking.tracker import Tracker


def load(source: str | PathLike[str], overrides: Overrides = ()) -> Model:
    """Open a saved model, on the CPU and in evaluation mode. No code in its files is run.

    Args:
        source: A run folder; the name of a run that ships with slotkit or a plug-in; a run on the
            Hugging Face Hub, as `OWNER/NAME` or `hf://OWNER/NAME@REVISION`; or a recipe or config
            file with nothing to train, such as `"default"`.
        overrides: Changes to its config, such as `["model.num_slots=4"]`.
    """
    config, run = locate(source, overrides)
    if run is None and config.train.steps:
        raise SlotkitError(
            f"{source} has no trained weights. Train it first: slotkit train {source} --out RUN"
        )
    step = weights.step_of(run.weights_file) if run else None
    if step is not None and step < config.train.steps:
        warn(f"{source} has had only {step:,} of its {config.train.steps:,} training steps.")
    return instantiate(config, run)


def segment(
    photos: Paths,
    *,
    out: str | PathLike[str],
    model: str | PathLike[str] | Model = "default",
    num_slots: int | None = None,
    refine: bool = True,
    coco: str | PathLike[str] | None = None,
    zoom: int | None = None,
    overrides: Overrides = (),
) -> Segmented:
    """Write each photo's labels and an overlay. A broken photo is named in a warning and left out.

    Args:
        photos: A photo, a folder, or a list of them.
        out: The folder for `NAME.png` and `NAME.overlay.jpg`.
        model: A run, a recipe with nothing to train, or a built model.
        num_slots: The most segments in a photo; by default the model's own number.
        refine: Snap the masks to the photo's edges.
        coco: Also write the photos' [objects][slotkit.Model.objects] to this COCO JSON file. The
            labels and overlays then show those objects, with 0 for background.
        zoom: With `coco`, the most zoomed views of a photo.
        overrides: Changes to the config of a run or recipe.
    """
    files = plan(photos, out, coco)
    model = _ready(model, overrides)
    if coco is None:
        return write_results(Segmenter(model, num_slots, refine), files)
    return write_results(ObjectSearch(model, num_slots, refine, zoom), files)


def track(
    videos: Paths,
    *,
    out: str | PathLike[str],
    model: str | PathLike[str] | Model = "psa_video",
    num_slots: int | None = None,
    refine: bool = True,
    overrides: Overrides = (),
) -> writing.Tracked:
    """Follow the objects in videos, and write each frame's ids and an overlay video.

    Args:
        videos: A video file, a folder of frames, a folder of either, or a list of those.
        out: The folder for `NAME/00000.png` and so on, and for `NAME.overlay.mp4`.
        model: A run, a recipe with nothing to train, or a built model.
        num_slots: How many slots to run with; by default as many as the config's `finder` asks.
        refine: Snap the masks to the frames' edges.
        overrides: Changes to the config of a run or recipe.
    """
    jobs = writing.plan(videos, out)
    return writing.write_tracks(partial(Tracker, _ready(model, overrides), num_slots, refine), jobs)


def _ready(model: str | PathLike[str] | Model, overrides: Overrides) -> Model:
    if isinstance(model, str | PathLike):
        model = load(model, overrides)
        return model.to(best_device(model.config.device))
    if overrides:
        raise SlotkitError("Overrides cannot change a built model. Pass them to slotkit.load.")
    return model


def locate(source: Source, overrides: Overrides) -> tuple[Config, Run | None]:
    """The config of `source`, and its run if it is one."""
    if not isinstance(source, Mapping | Config):
        run = hub.download(str(source)) if hub.is_repository(source) else Run(source)
        if not run.exists() and source in available("run"):
            run = Run(installed().find("run", str(source)).load(), is_download=True)
        if run.exists():
            return run.config(overrides), run
    return read_config(source, overrides), None


def instantiate(config: Config, run: Run | None) -> Model:
    """Build the model of `config` in evaluation mode, with the run's weights if there is a run.

    A config with no steps of its own takes the weights that it would start from.
    """
    model = seeded_model(config)
    if run is None and config.train.start_from and not config.train.steps:
        run = starting_run(config.train.start_from)
    if run is not None:
        load_weights(model, run)
    return model.eval()


def starting_run(name: str) -> Run:
    _, run = locate(name, ())
    if run is None:
        raise SlotkitError(f"train.start_from must be a run, and {name} is not one.")
    return run


def load_weights(model: Model, run: Run) -> None:
    weights.restore(model, weights.read(run.weights_file), run.folder, run.renamed_weights())
    require_same_sources(sources_of(model), run.record(), run.folder)
    model.lineage.add(run.weights_hash())
    if not run.is_trained():
        model.mark_untrained()
