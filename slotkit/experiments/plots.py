"""Drawing with matplotlib: learning curves, identifiability, and grids of pictures."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from PIL import Image

from slotkit._utils.console import printable
from slotkit._utils.errors import warn
from slotkit._utils.files import replacing
from slotkit.config.schema import flattened
from slotkit.experiments.tables import Study
from slotkit.pictures import FIGURE_MARK, save_picture

_MARKERS = "osD^v<>P"
_DASHES = ("-", "--", ":", "-.")

Log = Sequence[Mapping[str, Any]]


def plot_identifiability(study: Study, path: Path) -> None:
    """Plot each row's SMCC (between seeds, and against true factors) over relative contrast."""
    rows = [row for row in study.rows if {"smcc", "relative_contrast"} <= row.values.keys()]
    titles = {"smcc": "SMCC between seeds", "smcc_truth": "SMCC against true factors"}
    titles = {key: title for key, title in titles.items() if all(key in r.values for r in rows)}
    figure, panels = _panels(len(titles))
    for panel, (measure, title) in zip(panels, titles.items(), strict=True):
        points = []
        for number, row in enumerate(rows):
            (x, x_spread), (y, y_spread) = row.summary("relative_contrast"), row.summary(measure)
            marker = _MARKERS[number % len(_MARKERS)]
            points.append(panel.errorbar(x, y, y_spread, x_spread, marker, capsize=2))
        panel.set(xlabel="Relative compositional contrast", ylabel=title)
    _save(figure, points, [row.name for row in rows], path)


def plot_curves(logs: Mapping[str, Sequence[Log]], path: Path) -> None:
    """Plot the loss and first score by step: each row's mean, with a band from min to max."""
    curves = {name: found for name, runs in logs.items() if (found := _curves(runs))}
    titles = list(dict.fromkeys(title for found in curves.values() for title in found))
    if not titles:
        warn(f"None of these runs has logged a step, so {path} is not drawn.")
        return
    figure, panels = _panels(len(titles))
    styles: list[dict[str, Any]] = [
        {"color": f"C{n % 10}", "linestyle": _DASHES[n // 10 % 4]} for n in range(len(curves))
    ]
    for panel, title in zip(panels, titles, strict=True):
        for found, style in zip(curves.values(), styles, strict=True):
            steps = sorted(found.get(title, ()))
            mean, low, high = (
                [summary(found[title][step]) for step in steps] for summary in (np.mean, min, max)
            )
            panel.plot(steps, mean, marker="." if len(steps) < 20 else "", **style)
            panel.fill_between(steps, low, high, color=style["color"], alpha=0.2, linewidth=0)
        panel.set_xlabel("Step")
        panel.set_ylabel(title, parse_math=False)
    _save(figure, [Line2D([], [], **style) for style in styles], curves, path)


def _curves(logs: Sequence[Log]) -> dict[str, dict[int, list[float]]]:
    """The logged values of all seeds, by the plot's title and the step.

    Scores that `slotkit eval` logged are left out, since they may be of any split.
    """
    curves: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for entry in (entry for log in logs for entry in log):
        if "loss" in entry:
            curves["Training loss"][entry["step"]].append(entry["loss"])
        elif "scores" in entry and "overrides" not in entry:
            name, value = next(iter(flattened(entry["scores"]).items()))
            title = f"{name} on {entry['split']}, void {entry['protocol']['void']}"
            curves[title][entry["step"]].append(value)
    return curves


def _panels(count: int) -> tuple[Figure, Any]:
    figure = Figure(figsize=(2.5 + 4 * count, 3.6), dpi=110, layout="constrained")
    panels = figure.subplots(1, count, squeeze=False)[0]
    for panel in panels:
        panel.grid(alpha=0.3)
    return figure, panels


def plot_grid(columns: Sequence[tuple[str, Sequence[Image.Image]]], path: Path) -> None:
    """Draw columns of pictures under their titles."""
    heights = [picture.height / picture.width for picture in columns[0][1]]
    figure = Figure(figsize=(1.5 * len(columns), 1.5 * sum(heights) + 0.3), dpi=200)
    figure.set_layout_engine("constrained", w_pad=0.01, h_pad=0.01, wspace=0, hspace=0)
    panels = figure.subplots(len(heights), len(columns), squeeze=False, height_ratios=heights)
    for (title, pictures), column in zip(columns, panels.T, strict=True):
        column[0].set_title(fill(printable(title), 22), fontsize=8, parse_math=False)
        for picture, panel in zip(pictures, column, strict=True):
            panel.imshow(picture, interpolation="none")
            panel.set_axis_off()
    save_figure(figure, path)


def _save(figure: Figure, handles: list[Any], names: Iterable[str], path: Path) -> None:
    legend = figure.legend(handles, ["."] * len(handles), loc="outside right upper", frameon=False)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=printable(name), parse_math=False)  # a name with $ or _ stays text
    save_figure(figure, path)


def save_figure(figure: Figure, path: Path) -> None:
    """Write it in the format of the path's suffix, marked as slotkit's."""
    if path.suffix == ".png":
        (canvas := FigureCanvasAgg(figure)).draw()
        save_picture(Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB"), path)
        return
    # Many conferences refuse PDFs with the default Type 3 fonts.
    with rc_context({"pdf.fonttype": 42}), replacing(path) as file:
        figure.savefig(file, format=path.suffix[1:], metadata={"Creator": FIGURE_MARK})
