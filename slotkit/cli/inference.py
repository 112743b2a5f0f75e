"""The commands that apply a model: segment, track, export, extract and sample."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import slotkit
from slotkit._utils.console import say
from slotkit.cli.common import Override, paths_and_overrides, report_unreadable


def segment(
    *photos: Annotated[str, Parameter(name="PHOTO")],
    out: Path,
    model: str = "default",
    slots: int | None = None,
    no_refine: bool = False,
    coco: Path | None = None,
    zoom: int | None = None,
) -> int:
    """Split photos into objects: NAME.png holds the labels, and NAME.overlay.jpg shows them.

    Args:
        photos: Photos or folders, then any KEY=VALUE changes to the config.
        out: The folder for the results.
        model: A run, or a recipe with nothing to train; psa_distilled_fast is faster.
        slots: The most segments in a photo; by default the model's own number.
        no_refine: Leave the masks as the model gives them, not snapped to the photo's edges.
        coco: Also write each object's mask, box and score to this COCO JSON file. The labels and
            overlays then show those objects, with 0 for background.
        zoom: With --coco, take up to this many zoomed views of a large photo. By default up to
            20, where there seem to be small objects.
    """
    paths, overrides = paths_and_overrides(photos)
    settings: dict[str, Any] = {"num_slots": slots, "refine": not no_refine, "zoom": zoom}
    result = slotkit.segment(
        paths, out=out, model=model, coco=coco, overrides=overrides, **settings
    )
    for photo, files in result.files.items():
        if files.labels.stem != photo.stem:
            say(f"{photo.stem}.png is taken, so the labels of {photo} are {files.labels}")
    say(f"Photos done: {len(result.files):,}. Their labels and overlays are in {out}")
    if coco is not None:
        say(f"Their objects are in {coco}")
    return report_unreadable(result.unreadable)


def track(
    *videos: Annotated[str, Parameter(name="VIDEO")],
    out: Path,
    model: str = "psa_video",
    slots: int | None = None,
    no_refine: bool = False,
) -> int:
    """Follow objects through video: NAME/00000.png holds the ids, and NAME.overlay.mp4 shows them.

    Args:
        videos: Video files, folders of frames or folders of either, then any KEY=VALUE changes.
        out: The folder for the results.
        model: A run, or a recipe with nothing to train; psa_video_fast is faster.
        slots: How many slots to run with; by default the model's own number.
        no_refine: Leave the masks as the model gives them, not snapped to the frames' edges.
    """
    paths, overrides = paths_and_overrides(videos)
    result = slotkit.track(
        paths, out=out, model=model, num_slots=slots, refine=not no_refine, overrides=overrides
    )
    say(f"Clips done: {len(result.labels):,}. Their labels and overlays are in {out}")
    return report_unreadable(result.unreadable)


def export(run: str, /, *overrides: Override, out: Path) -> None:
    """Write a model as one ONNX file, from pixels to masks, which runs without torch.

    Args:
        run: A run, or a recipe with nothing to train.
        out: The .onnx file.
    """
    say(f"The model is in {slotkit.export(run, out=out, overrides=overrides)}")


def extract(
    run: str, /, *overrides: Override, out: Path, data: Path | None = None, split: str | None = None
) -> int:
    """Write each image's slots, masks, embeddings and mixture parameters to one HDF5 file.

    Args:
        run: A run, or a recipe, which is untrained.
        out: The .h5 file.
        data: The data set's folder; by default the one that the run was trained on.
        split: The images; by default val.
    """
    extracted = slotkit.extract(run, data, out=out, split=split, overrides=overrides)
    say(f"The slots are in {out}")
    return report_unreadable(extracted.unreadable)


def sample(
    run: str,
    /,
    *overrides: Override,
    out: Path = Path("samples.png"),
    data: Path | None = None,
    count: int = 32,
    seed: int = 0,
    noise: float = 0.0,
    images: int | None = None,
) -> None:
    """Compose new scenes from a run's aggregate posterior, which is fitted on first use.

    Args:
        run: A run whose slots are Gaussians, as PSA's are.
        out: The PNG file for the scenes.
        data: The data set's folder; by default the one that the run was trained on.
        count: How many scenes, up to 256.
        seed: The random seed.
        noise: The share of each slot's standard deviation to add to its mean.
        images: Fit the posterior again, on this many images. The first fit takes up to 10,000.
    """
    settings: dict[str, Any] = {"count": count, "seed": seed, "noise": noise, "images": images}
    slotkit.sample(run, data, picture=out, overrides=overrides, **settings)
    say(f"The scenes are in {out}")
