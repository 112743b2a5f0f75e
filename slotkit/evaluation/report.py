"""`Report`: each image's scores and the protocol, with their means, JSON and CSV."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import attrs
import numpy as np

from slotkit._utils import markup
from slotkit.captions import caption
from slotkit.metrics import mask_scores

CSV_START = "image,protocol,"


@attrs.frozen(kw_only=True, eq=False, repr=False)
class Report:
    """The result of [`evaluate`][slotkit.evaluate] or [`score`][slotkit.score].

    Attributes:
        ids: The images; or for video, the clips.
        data: The data set's name.
        split: The split that they are from; `"all"` for a data set that has none.
        protocol: The rules that the scores were taken under.
        precision: The frozen encoder's precision. The other parts run in float32.
        per_image: Each image's score, by source and metric; NaN where it was skipped.
        weights: For `j` and `f`, whose means are over objects: each clip's number of them.
        unreadable: Files that were left out, with the reason for each.
    """

    ids: list[str]
    data: str
    split: str
    protocol: dict[str, Any]
    precision: str | None
    per_image: dict[str, dict[str, np.ndarray]]
    weights: Mapping[str, np.ndarray] = attrs.Factory(dict)
    unreadable: Mapping[str, str] = attrs.Factory(dict)

    def __repr__(self) -> str:
        return f"Report({self.caption}: {self._each(lambda *x: round(_mean(*x), 4))})"

    @property
    def scores(self) -> dict[str, dict[str, float]]:
        """Means by source and metric, as in `scores["attention"]["mbo_i"]`."""
        return self._each(_mean)

    @functools.cached_property
    def intervals(self) -> dict[str, dict[str, tuple[float, float]]]:
        """The 95% bootstrap interval of each mean."""
        return self._each(mask_scores.bootstrap_interval)

    @property
    def skipped(self) -> int:
        """How many images were left out of a score, for having no object."""
        return int(np.isnan(np.array([*self.columns.values()])).any(axis=0).sum())

    @property
    def columns(self) -> dict[str, np.ndarray]:
        """`per_image` by `source.metric`."""
        return {f"{s}.{m}": values for s, by in self.per_image.items() for m, values in by.items()}

    @property
    def caption(self) -> str:
        """A line that names the images, the data set and the protocol."""
        text = caption(
            len(self.ids), self.data, self.split, self.protocol, self.precision, self.columns
        )
        return text + f"; {self.skipped:,} skipped, for no object" * bool(self.skipped)

    def _each(self, summary: Callable[[np.ndarray, Any], Any]) -> dict[str, dict[str, Any]]:
        return {
            source: {name: summary(x, self.weights.get(name)) for name, x in columns.items()}
            for source, columns in self.per_image.items()
        }

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {
            "images": len(self.ids),
            "skipped": self.skipped,
            "unreadable": list(self.unreadable),
            "data": self.data,
            "split": self.split,
            "protocol": self.protocol,
            "precision": self.precision,
            "scores": self.scores,
            "intervals": self.intervals,
        }

    def to_csv(self) -> str:
        """A line for each image."""
        protocol, columns = self.caption, self.columns
        lines = zip(self.ids, *(values.tolist() for values in columns.values()), strict=True)
        rows = ([image, protocol, *scores] for image, *scores in lines)
        return CSV_START + markup.to_csv([list(columns), *rows])


def _mean(scores: np.ndarray, weights: np.ndarray | None) -> float:
    if weights is None:
        return float(np.nanmean(scores))
    return float(np.nansum(scores * weights) / weights.sum())  # a clip with no object is NaN
