"""Writing the HTML report: one self-contained page with the scores and each image's masks."""

import base64
import io
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from slotkit._utils.console import printable
from slotkit._utils.files import replacing
from slotkit.captions import MASK_SOURCES, with_interval
from slotkit.evaluation.comparison import Comparison
from slotkit.evaluation.report import Report
from slotkit.images import from_memory, open_photo
from slotkit.metrics.mask_scores import VOID
from slotkit.pictures import label_overlay, tiles, truth_overlay
from slotkit.registry import installed

START = '<!doctype html>\n<meta name="generator" content="slotkit">'
MAX_IMAGES = 5000
_SIDE = 224
_FRAMES_SHOWN = 4


def write(
    path: Path, title: str, report: Report, compare: Callable[[np.ndarray], Iterator[Comparison]]
) -> None:
    """Stream the page to `path`. `compare` yields the comparisons for given rows of the report."""
    import jinja2  # slow to import

    ranking, values = next(iter(report.columns.items()))
    metric = installed().find("metric", ranking.rpartition(".")[2]).load()
    rows = np.argsort(-values if getattr(metric, "is_error", False) else values, kind="stable")
    rows = rows[:MAX_IMAGES]  # skipped images have NaN scores, which sort last
    draw: Any = _film_strips if "tracks" in report.protocol else _pictures
    pictures = (one for batch in compare(rows) for one in draw(batch, report))
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("slotkit.evaluation", "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"printable": printable, "with_interval": with_interval}
    page = environment.get_template("html_report.html").generate(
        title=title,
        report=report,
        ranking=ranking,
        shown=len(rows),
        images=zip(rows.tolist(), pictures, strict=True),
    )
    with replacing(path) as file:
        file.write(START.encode())
        file.writelines(piece.encode() for piece in page)


def _pictures(comparison: Comparison, report: Report) -> Iterator[dict[str, str]]:
    """Each image's pictures by title, as data URLs. Inputs that are not images have none."""
    columns: dict[str, list[Image.Image]] = {}
    if comparison.takes_images:
        photos = columns["image"] = tiles(comparison.inputs, _SIDE)
        if any(map(report.per_image.get, MASK_SOURCES)):
            instances, classes = comparison.truth.instances, comparison.truth.classes
            truth = classes if instances is None else instances
            if truth is not None and truth.ndim == 3:
                columns["truth"] = list(map(truth_overlay, photos, truth, strict=True))
            for source, labels in comparison.labels.items():
                columns[source] = list(map(label_overlay, photos, labels, strict=True))
        if "reconstruction" in report.per_image:
            columns["reconstruction"] = tiles(comparison.reconstruction, _SIDE)
    for row in range(len(comparison.indices)):
        yield {title: _data_url(pictures[row]) for title, pictures in columns.items()}


def _film_strips(clip: Comparison, report: Report) -> Iterator[dict[str, str]]:
    """One clip's pictures by title: a few of its frames side by side, from first to last."""
    columns: dict[str, list[Image.Image]] = defaultdict(list)
    for row in np.linspace(0, len(clip.indices) - 1, _FRAMES_SHOWN).round().astype(int).tolist():
        whole: Any = clip.dataset.whole(clip.indices[row])
        photo = open_photo(whole, _SIDE) if isinstance(whole, Path) else from_memory(whole)
        photo = photo.resize((_SIDE, max(1, _SIDE * photo.height // photo.width)))
        if clip.truth.instances is not None:
            columns["truth"].append(truth_overlay(photo, clip.truth.instances[row]))
        for source, labels in clip.labels.items():  # a track keeps its colour in every frame
            ids = labels[row].where(labels[row] < VOID, labels[row] % (VOID - 1) + 1)
            columns[source].append(truth_overlay(photo, ids))
    yield {
        title: _data_url(Image.fromarray(np.hstack(list(map(np.asarray, row)))))
        for title, row in columns.items()
    }


def _data_url(picture: Image.Image) -> str:
    buffer = io.BytesIO()
    picture.save(buffer, "JPEG", quality=75)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"
