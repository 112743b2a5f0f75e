"""How many slots a model uses."""

import slotkit


def slot_count(comparison: slotkit.Comparison) -> dict[str, list[float]]:
    return {_source(comparison): comparison.output.grouping.counts.tolist()}


def count_error(comparison: slotkit.Comparison) -> dict[str, list[float]]:
    """How far the active slots are from one for each visible object and one for the background."""
    source, tables = _source(comparison), comparison.overlaps("instances")
    if not tables:
        return {}
    counts = slot_count(comparison)[source]
    return {
        source: [
            abs(count - len(table.objects) - comparison.background_slots)
            for count, table in zip(counts, tables[source], strict=True)
        ]
    }


count_error.is_error = True  # type: ignore[attr-defined]


def _source(comparison: slotkit.Comparison) -> str:
    return "attention" if comparison.output.has_attention else "decoder"
