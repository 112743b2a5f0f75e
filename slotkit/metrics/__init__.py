"""Scores of predicted labels against true ones, and of slots' identifiability.

In the true labels, 0 is background and 255 is void, which marks unlabelled pixels. With
`void="ignore"` (as in the DINOSAUR and PSA papers), void pixels are left out of both prediction and
truth. With `void="background"` (as in SPOT), they count as background. With `void="bench"` (as
in object-centric-bench), the background is a target too, and void pixels are in no target but count
in a slot's area. Each score is a mean over images,
and an image with no object is skipped with a warning.
"""

from slotkit.metrics.compositional_contrast import contrast
from slotkit.metrics.davis_scores import j_and_f
from slotkit.metrics.labels import to_labels
from slotkit.metrics.mask_scores import (
    VOID,
    MaskScores,
    Overlaps,
    ari,
    bootstrap_interval,
    fg_ari,
    mbo,
    miou,
    overlaps,
)
from slotkit.metrics.slot_matching import sis, slot_r2, smcc
