"""The scores that a recipe can list under `eval.metrics`."""

import slotkit


@slotkit.hookimpl
def slotkit_register(registry: slotkit.Registry) -> None:
    for name, summary in {
        "mbo_i": "Mean best overlap, by instance",
        "mbo_c": "Mean best overlap, by class",
        "miou": "Mean IoU of matched instances",
        "fg_ari": "Adjusted Rand index over object pixels",
        "ari": "Adjusted Rand index with the background",
    }.items():
        registry.add("metric", name, f"slotkit_scores.masks:{name}", summary)
    registry.add(
        "metric",
        "p_mse",
        "slotkit_scores.reconstruction:p_mse",
        "Summed squared error",
    )
