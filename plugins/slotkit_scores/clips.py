"""Scores of whole clips, which fall if an object changes its label from frame to frame."""

from collections.abc import Callable
from typing import Any

import numpy as np

import slotkit
from slotkit.metrics import Overlaps


def _davis(part: int) -> Any:
    def score(comparison: slotkit.ClipComparison) -> dict[str, list[float]]:
        found = comparison.j_and_f.items()
        return {source: [x[part].mean() if len(x[part]) else np.nan] for source, x in found}

    return _for_clips(score, is_by_object=True)


def _as_one_image(measure: Callable[[Overlaps], float]) -> Any:
    def score(comparison: slotkit.ClipComparison) -> dict[str, list[float]]:
        return {source: [measure(table)] for source, table in comparison.clip_overlaps.items()}

    return _for_clips(score, is_by_object=False)


def _for_clips(score: Any, is_by_object: bool) -> Any:
    score.is_for_clips, score.is_by_object = True, is_by_object
    return score


j, f = _davis(0), _davis(1)
video_mbo, video_fg_ari = _as_one_image(Overlaps.mbo), _as_one_image(Overlaps.fg_ari)
