"""The command line. Each verb is a thin call of a public function, imported when it runs."""

import io
import json as jsonlib
import re
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import App, Parameter

import slotkit
from slotkit import tables
from slotkit.console import say

app = App(
    name="slotkit",
    help="Split images into objects without labels, with slot-attention models.",
    default_parameter=Parameter(negative=()),
    result_action="return_value",
)

_OVERRIDE = re.compile(r"[a-z_.]+=")

Override = Annotated[str, Parameter(name="KEY=VALUE", help="Config changes, as train.steps=100.")]


@app.command(sort_key=0)
def demo(*overrides: Override, out: Path = Path("runs/demo")) -> None:
    """Train PSA on generated sprites in a minute or two, with no download.

    Args:
        out: The folder for the run and its picture.
    """
    result = slotkit.demo(out, overrides)
    tables.print_scores({"untrained": result.untrained, "trained": result.trained})
    print(f"A picture of the slots: {result.picture}")


@app.command(name="list", sort_key=1)
def list_parts() -> None:
    """List every installed part and recipe."""
    tables.print_parts()


@app.command(sort_key=2)
def show(recipe: str, /, *overrides: Override) -> None:
    """Print a complete config, with every default written out.

    Args:
        recipe: A recipe, a TOML file or a run.
    """
    print(slotkit.read_config(recipe, overrides).to_toml(), end="")


@app.command(sort_key=3)
def train(recipe: str, /, *overrides: Override, out: Path, data: Path | None = None) -> int:
    """Train a model. The same command resumes a run that was stopped.

    Args:
        recipe: A recipe or a TOML file.
        out: The run's folder.
        data: The data set's folder. Generated data sets need none.
    """
    trained = slotkit.train(recipe, data, out=out, overrides=overrides)
    say(f"The run is in {trained.folder}")
    return _report_unreadable(trained.unreadable)


@app.command(name="eval", sort_key=4)
def evaluate(
    run: str,
    /,
    *overrides: Override,
    data: Path | None = None,
    split: str | None = None,
    void: Literal["ignore", "background"] | None = None,
    refine: bool | None = None,
    picture: Path | None = None,
    json: bool = False,
) -> None:
    """Score a model's masks or reconstructions.

    Args:
        run: A run, or a recipe, which is scored untrained.
        data: The data set's folder; by default the one that the run was trained on.
        split: The images to score; by default val.
        void: Leave void pixels out (DINOSAUR, PSA; the default), or count them as background
            (SPOT).
        refine: Snap the masks to the images' edges first. The papers do not.
        picture: Also draw a sample of the split in this PNG file.
        json: Print one JSON object.
    """
    report = slotkit.evaluate(
        run, data, split=split, void=void, refine=refine, picture=picture, overrides=overrides
    )
    _print(report, lambda report: tables.print_scores({"score": report}), json)


@app.command(sort_key=5)
def segment(
    *photos: Annotated[str, Parameter(name="PHOTO")],
    out: Path,
    model: str = "psa_training_free",
    slots: int | None = None,
    no_refine: bool = False,
) -> int:
    """Split photos into objects: NAME.png holds the labels, and NAME.overlay.jpg shows them.

    Args:
        photos: Photos or folders, then any KEY=VALUE changes to the config.
        out: The folder for the results.
        model: A run, or a recipe with nothing to train; psa_training_free_small is faster.
        slots: The most segments in a photo; by default the model's own number.
        no_refine: Leave the masks as the model gives them, not snapped to the photo's edges.
    """
    paths, overrides = _paths_and_overrides(photos)
    result = slotkit.segment(
        paths, out=out, model=model, num_slots=slots, refine=not no_refine, overrides=overrides
    )
    for photo, files in result.files.items():
        if files.labels.stem != photo.stem:
            say(f"{photo.stem}.png is taken, so the labels of {photo} are {files.labels}")
    say(f"Photos done: {len(result.files):,}. Their labels and overlays are in {out}")
    return _report_unreadable(result.unreadable)


@app.command(sort_key=6)
def probe(
    run: str,
    /,
    *overrides: Override,
    data: Path | None = None,
    factor: tuple[str, ...] = ("shape", "angle"),
    images: int = 10_000,
    json: bool = False,
) -> None:
    """Predict a data set's factors from a model's frozen slots.

    Args:
        run: A run, or a recipe, which is probed untrained.
        data: The data set's folder; by default the one that the run was trained on.
        factor: A factor to predict. Repeat the flag for several.
        images: How many training images to fit the probes on.
        json: Print one JSON object.
    """
    probed = slotkit.probe(run, data, factors=factor, images=images, overrides=overrides)
    _print(probed, tables.print_probes, json)


@app.command(sort_key=7)
def compare(
    *runs: Annotated[str, Parameter(name="RUN")],
    data: Path | None = None,
    identifiability: bool = False,
    untrained: bool = False,
    plot: Path | None = None,
    json: bool = False,
) -> None:
    """Score runs side by side, with the mean and spread over each config's seeds.

    Args:
        runs: Runs, then any KEY=VALUE changes to their configs.
        data: The data set's folder; by default the one that they were trained on.
        identifiability: Also measure how well slots agree between seeds and with true factors.
        untrained: Add a row for each config as it is before training.
        plot: Draw identifiability against compositional contrast in this PNG file.
        json: Print one JSON object.
    """
    paths, overrides = _paths_and_overrides(runs)
    study = slotkit.compare(
        paths,
        data,
        identifiability=identifiability,
        untrained=untrained,
        plot=plot,
        overrides=overrides,
    )
    _print(study, tables.print_study, json)


@app.command(sort_key=8)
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
        seed: Decides them.
        noise: The share of each slot's standard deviation to add to its mean.
        images: Fit the posterior again, on this many images. The first fit takes up to 10,000.
    """
    settings: dict[str, Any] = {"count": count, "seed": seed, "noise": noise, "images": images}
    slotkit.sample(run, data, picture=out, overrides=overrides, **settings)
    say(f"The scenes are in {out}")


@app.command(sort_key=9)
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
    """Take Fréchet distances from real images to reconstructions (RFID) and new scenes (CFID).

    Args:
        run: A run that reconstructs images.
        data: The data set's folder; by default the one that the run was trained on.
        network: inception, which needs the extra fid, or a timm model.
        weights: A local file of that timm model's weights.
        noise: The share of each slot's standard deviation to add to its mean.
        json: Print one JSON object.
    """
    distances = slotkit.fid(
        run, data, network=network, weights=weights, noise=noise, overrides=overrides
    )
    _print(distances, tables.print_distances, json)


def _paths_and_overrides(words: Sequence[str]) -> tuple[list[str], list[str]]:
    overrides = [text for text in words if _OVERRIDE.match(text) and not Path(text).exists()]
    return [text for text in words if text not in overrides], overrides


def _print(result: Any, as_table: Callable[[Any], None], json: bool) -> None:
    if json:
        print(jsonlib.dumps(result.to_dict()))
    else:
        as_table(result)


def _report_unreadable(unreadable: Mapping[Any, str]) -> int:
    for reason in unreadable.values():
        say(f"error: {reason}")
    if unreadable:
        say(f"Files left out: {len(unreadable)}. The rest is done.")
    return 1 if unreadable else 0


def main(arguments: Sequence[str] | None = None, app: App = app) -> int:
    """Run the command line, and give its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # TOML and JSON are UTF-8 in any locale
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.simplefilter("default", slotkit.SlotkitWarning)
        warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
        try:
            return app(arguments) or 0
        except (slotkit.SlotkitError, OSError) as error:
            say(f"error: {error}")
            return 1
