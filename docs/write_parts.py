"""Write docs/parts.md from the built-in parts' docstrings: python docs/write_parts.py"""

import inspect
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import docstring_parser

from slotkit.cli.catalogue import options_of
from slotkit.registry import KINDS, Entry, installed

PAGE = Path(__file__).with_name("parts.md")
INTRODUCTION = """\
<!-- Generated from the parts' docstrings by `python docs/write_parts.py`. Do not edit it. -->

# Parts

Every built-in part, with its options. `slotkit list NAME` prints the options of any installed part.
Set one as in `model.grouper.iterations=5`; [Configuration](configuration.md) has the rules. Sizes
that parts share, such as `slot_dim`, are set under `model`, and are not listed here.

A *slot* is the vector that stands for one object of an image, and a *token* is the feature vector
of one patch or pixel. *Void* pixels are those that a true mask leaves unlabelled. *mBO*, or mean
best overlap, is the mean IoU of each true object with the mask that fits it best."""
SECTIONS = {
    "encoder": ("Encoders", "Choose one with `model.encoder=NAME`."),
    "after_encoder": ("Stages after the encoder", "List them as `[model.after_encoder.NAME]`."),
    "prior": ("Priors", "Choose one with `model.prior=NAME`."),
    "grouper": ("Groupers", "Choose one with `model.grouper=NAME`."),
    "after_grouper": ("Stages after the grouper", "List them as `[model.after_grouper.NAME]`."),
    "predictor": ("Predictors", "They carry slots through clips: `model.predictor=NAME`."),
    "decoder": ("Decoders", "Choose one with `model.decoder=NAME`."),
    "target": ("Targets", "What a decoder reconstructs. The encoder decides which it is."),
    "loss": ("Losses", "List them as `[train.losses.NAME]`."),
    "augmentation": ("Augmentations", "Choose one with `train.augmentation=NAME`."),
    "metric": ("Metrics", "List them in `eval.metrics`."),
    "refiner": ("Refiners", "Choose one with `refiner=NAME`."),
    "finder": ("Finders", "They turn masks into objects. Choose one with `finder=NAME`."),
    "dataset": ("Data sets", "Choose one with `data=NAME`. `--data` sets its `root`."),
    "recipe": ("Recipes", "`slotkit show NAME` prints one's whole config."),
    "run": ("Trained weights", "Any command that reads a run takes their names."),
    "converter": ("Converters", "Run one with `slotkit convert NAME FILE --out RUN`."),
    "command": ("Commands from plug-ins", "`slotkit NAME --help` gives one's arguments."),
}
WITHOUT_OPTIONS = ("target", "metric", "recipe", "run", "converter", "command")
# An option that holds tables has keys of its own, which a class documents.
NESTED_OPTIONS = {("dino", "layers"): "slotkit_encoders.layers:Layer"}


def page() -> str:
    return "\n\n".join([INTRODUCTION, *(block for kind in KINDS for block in section(kind))]) + "\n"


def section(kind: str) -> Iterator[str]:
    title, usage = SECTIONS[kind]
    entries = [entry for entry in installed().of_kind(kind) if entry.package == "slotkit"]
    yield from (f"## {title}", usage)
    if kind in WITHOUT_OPTIONS:
        yield table(("Name", "Summary"), ((f"`{e.name}`", e.summary) for e in entries))
        return
    for entry in entries:
        described = docstring_parser.parse(inspect.getdoc(entry.load()) or "").description or ""
        yield from (f"### {entry.name}", f"*{entry.summary}.* {plain(described)}".strip())
        yield options_table(entry)
        for option in options_of(entry):
            if nested := NESTED_OPTIONS.get((entry.name, option)):
                yield f"Each entry of `{option}` takes:"
                yield options_table(Entry(kind, option, nested, entry.package))


def options_table(entry: Entry) -> str:
    rows = [
        (f"`{option}`", default.strip("()") if default.startswith("(") else f"`{default}`", meaning)
        for option, (default, meaning) in options_of(entry).items()
    ]
    return table(("Option", "Default", "Meaning"), rows) if rows else "It has no options."


def table(headings: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    lines = [headings, ("---",) * len(headings), *rows]
    cells = ([plain(cell).replace("|", r"\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def plain(text: str) -> str:
    """Turn mkdocstrings' cross-references, which only the built site resolves, into links."""
    return re.sub(r"\]\[(slotkit[\w.]*)\]", r"](api.md#\1)", text).strip()


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
