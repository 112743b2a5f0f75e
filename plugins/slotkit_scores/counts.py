"""How many slots a model uses."""

import slotkit


def slot_count(comparison: slotkit.Comparison) -> dict[str, list[float]]:
    return {"attention": comparison.output.grouping.counts.tolist()}


def count_error(comparison: slotkit.Comparison) -> dict[str, list[float]]:
    """How far the active slots are from one for each visible object and one for the background."""
    counts, tables = slot_count(comparison)["attention"], comparison.overlaps("instances")
    return {
        "attention": [
            abs(count - len(table.objects) - comparison.background_slots)
            for count, table in zip(counts, next(iter(tables.values())), strict=True)
        ]
    }
