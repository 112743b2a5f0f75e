"""The scores that a recipe can list under `eval.metrics`."""

import slotkit


@slotkit.hookimpl
def slotkit_register(registry: slotkit.Registry) -> None:
    for target, summary in {
        "masks:mbo_i": "Mean best overlap, by instance",
        "masks:mbo_c": "Mean best overlap, by class",
        "masks:miou": "Mean IoU of matched instances",
        "masks:fg_ari": "Adjusted Rand index over object pixels",
        "masks:ari": "Adjusted Rand index with the background",
        "clips:j": "DAVIS's region score of tracks: their IoU in each frame",
        "clips:f": "DAVIS's boundary score of tracks",
        "clips:video_mbo": "Mean best overlap, with a clip as one image",
        "clips:video_fg_ari": "Adjusted Rand index over object pixels, with a clip as one image",
        "reconstruction:p_mse": "Squared error, summed over pixels",
        "counts:slot_count": "Active slots in an image",
        "counts:count_error": "Absolute error of the number of active slots",
    }.items():
        registry.add("metric", target.partition(":")[2], f"slotkit_scores.{target}", summary)
