"""The commands that print scores: eval, score, compare, figure, probe and fid."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

import slotkit
from slotkit._utils.console import say
from slotkit.cli import tables
from slotkit.cli.common import Override, paths_and_overrides, print_result, report_unreadable


def evaluate(
    run: str,
    /,
    *overrides: Override,
    data: Path | None = None,
    split: str | None = None,
    void: Literal["ignore", "background", "bench"] | None = None,
    refine: bool | None = None,
    whole: bool | None = None,
    objects: bool = False,
    zoom: int | None = None,
    report: Path | None = None,
    csv: Path | None = None,
    picture: Path | None = None,
    json: bool = False,
) -> int:
    """Score a model's masks or reconstructions.

    Args:
        run: A run, or a recipe, which is scored untrained.
        data: The data set's folder; by default the one that the run was trained on.
        split: The images to score; by default val.
        void: Leave void pixels out (DINOSAUR, PSA; the default), or count them as background
            (SPOT); or take the protocol of object-centric-bench.
        refine: Snap the masks to the images' edges first. The papers do not.
        whole: Score whole images. The papers score their centre crops.
        objects: Score the objects of whole images instead, by COCO's mask AP and AR.
        zoom: With --objects, the most zoomed views of a large image.
        report: Also write an HTML page, with each image's masks beside its truth, worst first.
        csv: Also write each image's scores to this file.
        picture: Also draw a sample of the split in this PNG file.
        json: Print one JSON object.
    """
    files = {"report": report, "csv": csv, "picture": picture}
    if objects:
        if flags := [flag for flag, value in (files | {"void": void}).items() if value]:
            raise slotkit.SlotkitError(
                f"--{flags[0]} is for scores of masks, so not for --objects."
            )
        scored = slotkit.score_objects(run, data, split=split, zoom=zoom, overrides=overrides)
        print_result(scored, tables.print_object_scores, json)
        return report_unreadable(scored.unreadable)
    result = slotkit.evaluate(
        run, data, split=split, void=void, refine=refine, whole=whole, overrides=overrides, **files
    )
    print_result(result, lambda result: tables.print_scores({"score": result}), json)
    return report_unreadable(result.unreadable)


def score(
    masks: Path,
    /,
    *overrides: Override,
    data: Path | None = None,
    like: str | None = None,
    split: str | None = None,
    void: Literal["ignore", "background", "bench"] | None = None,
    frame: Literal["crop", "whole"] | None = None,
    layout: Literal["labels", "khw", "hwk"] | None = None,
    report: Path | None = None,
    csv: Path | None = None,
    json: bool = False,
) -> int:
    """Score masks from any other code, by the same protocol.

    Args:
        masks: A folder with ID.png, ID.tif or ID.npy for each image, or an .npz file by ID.
        data: The data set's folder. Name its kind if it is not the default, as data=coco.
        like: The recipe or run whose data set, protocol and metrics to take.
        split: The images to score; by default val.
        void: Leave void pixels out (the default), or count them as background; or bench.
        frame: What each mask shows. By default a square one shows the centre crop, and one of
            the image's own shape all of it.
        layout: What each array holds: labels, with a segment for each value or colour, or a stack
            of masks, khw or hwk. By default its shape and values decide.
        report: Also write an HTML page, with each image's masks beside its truth, worst first.
        csv: Also write each image's scores to this file.
        json: Print one JSON object.
    """
    settings: dict[str, Any] = {"like": like, "split": split, "void": void, "frame": frame}
    settings |= {"layout": layout, "report": report, "csv": csv}
    result = slotkit.score(masks, data, overrides=overrides, **settings)
    print_result(result, lambda result: tables.print_scores({"score": result}), json)
    return report_unreadable(result.unreadable)


def compare(
    *runs: Annotated[str, Parameter(name="RUN")],
    data: Path | None = None,
    format: Literal["terminal", "markdown", "latex", "csv"] = "terminal",
    curves: Path | None = None,
    identifiability: bool = False,
    untrained: bool = False,
    plot: Path | None = None,
    name: tuple[str, ...] = (),
    published: Path | None = None,
    json: bool = False,
) -> int:
    """Score runs side by side, with the mean and spread over each config's seeds.

    Args:
        runs: Runs, folders of runs or recipes, then any KEY=VALUE changes to their configs.
        data: The data set's folder; by default the one that they were trained on.
        format: How to print the table.
        curves: Draw the learning curves in this PNG, PDF or SVG file.
        identifiability: Also measure how well slots agree between seeds and with true factors.
        untrained: Add a row for each config as it is before training.
        plot: Draw identifiability against compositional contrast in such a file.
        name: Rename a row, as "runs/psa-0=PSA (ours)"; repeat the flag for several.
        published: Add the rows of this CSV file, which has a column name and one for each metric.
        json: Print one JSON object.
    """
    paths, overrides = paths_and_overrides(runs)
    study = slotkit.compare(
        paths,
        data,
        identifiability=identifiability,
        untrained=untrained,
        curves=curves,
        plot=plot,
        names=_names(name),
        published=published,
        overrides=overrides,
    )
    if format == "terminal":
        print_result(study, tables.print_study, json)
    else:
        print_result(study, lambda study: print(getattr(study, f"to_{format}")(), end=""), json)
    return report_unreadable(study.unreadable)


def figure(
    *runs: Annotated[str, Parameter(name="RUN")],
    out: Path,
    data: Path | None = None,
    image: tuple[str, ...] = (),
    name: tuple[str, ...] = (),
    masks: Literal["attention", "decoder"] | None = None,
) -> None:
    """Draw photos, their true masks and several runs' masks side by side.

    Args:
        runs: Runs, folders of runs or recipes, then any KEY=VALUE changes to their configs.
        out: The PNG, PDF or SVG file.
        data: The data set's folder; by default the one that they were trained on.
        image: An image's id; repeat the flag for several. By default six are chosen at random.
        name: Rename a column, as "runs/psa-0=PSA (ours)"; repeat the flag for several.
        masks: Which masks to draw; by default the attention, where a model has it.
    """
    paths, overrides = paths_and_overrides(runs)
    settings: dict[str, Any] = {"images": image, "names": _names(name), "masks": masks}
    say(f"The figure is in {slotkit.figure(paths, data, out=out, overrides=overrides, **settings)}")


def _names(words: Sequence[str]) -> dict[str, str]:
    """A sweep's rows have = in their names, so the last one parts the old name from the new."""
    if wrong := [word for word in words if "=" not in word]:
        raise slotkit.SlotkitError(f"--name takes OLD=NEW, not '{wrong[0]}'.")
    return dict(word.rsplit("=", 1) for word in words)


def probe(
    run: str,
    /,
    *overrides: Override,
    data: Path | None = None,
    factor: tuple[str, ...] | None = None,
    images: int = 10_000,
    json: bool = False,
) -> None:
    """Predict factors of images, or of each object, from a model's frozen slots.

    Args:
        run: A run, or a recipe, which is probed untrained.
        data: The data set's folder; by default the one that the run was trained on.
        factor: A factor to predict; repeat the flag for several. By default shape and angle, or
            else each object's factors, or else its class and box.
        images: How many training images to fit the probes on.
        json: Print one JSON object.
    """
    probed = slotkit.probe(run, data, factors=factor, images=images, overrides=overrides)
    print_result(probed, tables.print_probes, json)


def fid(
    run: str,
    /,
    *overrides: Override,
    data: Path | None = None,
    network: str = "inception",
    weights: Path | None = None,
    noise: float = 0.0,
    json: bool = False,
) -> None:
    """Compute Fréchet distances from real images to reconstructions (RFID) and new scenes (CFID).

    Args:
        run: A run that reconstructs images.
        data: The data set's folder; by default the one that the run was trained on.
        network: inception, which needs the extra fid, or a timm model.
        weights: A local file of that network's weights.
        noise: The share of each slot's standard deviation to add to its mean.
        json: Print one JSON object.
    """
    distances = slotkit.fid(
        run, data, network=network, weights=weights, noise=noise, overrides=overrides
    )
    print_result(distances, tables.print_distances, json)
