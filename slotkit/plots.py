"""Charts."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from slotkit.pictures import save_picture

if TYPE_CHECKING:
    from slotkit.study import Study

_MARKERS = "osD^v<>P"


def plot_identifiability(study: "Study", path: Path) -> None:
    """Each row's SMCC between seeds, and against the truth if it has one, by relative contrast."""
    rows = [row for row in study.rows if {"smcc", "relative_contrast"} <= row.values.keys()]
    titles = {"smcc": "SMCC between seeds", "smcc_truth": "SMCC against true factors"}
    titles = {key: title for key, title in titles.items() if all(key in r.values for r in rows)}
    figure = Figure(figsize=(2 + 4 * len(titles), 3.6), dpi=110, layout="constrained")
    panels = figure.subplots(1, len(titles), squeeze=False)[0]
    for panel, (measure, title) in zip(panels, titles.items(), strict=True):
        points = []
        for number, row in enumerate(rows):
            (x, x_spread), (y, y_spread) = row.summary("relative_contrast"), row.summary(measure)
            marker = _MARKERS[number % len(_MARKERS)]
            points.append(panel.errorbar(x, y, y_spread, x_spread, marker, capsize=2))
        panel.set(xlabel="Relative compositional contrast", ylabel=title)
        panel.grid(alpha=0.3)
    legend = figure.legend(points, ["."] * len(rows), loc="outside right upper", frameon=False)
    for text, row in zip(legend.get_texts(), rows, strict=True):
        text.set(text=Path(row.name).name, parse_math=False)  # a name with $ or _ stays text
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    save_picture(Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB"), path)
