"""How many slots a model uses."""

import slotkit


def slot_count(comparison: slotkit.Comparison) -> dict[str, list[float]]:
    return {_source(comparison): comparison.output.grouping.counts.tolist()}


def count_error(comparison: slotkit.Comparison) -> dict[str, list[float]]:
    """The error in the number of active slots, against one for each object and the background."""
    source, tables = _source(comparison), comparison.overlaps("instances")
    if not tables:
        return {}
    pairs = zip(slot_count(comparison)[source], tables[source], strict=True)
    return {source: [abs(n - len(x.objects) - comparison.background_slots) for n, x in pairs]}


slot_count.is_ranked = False  # type: ignore[attr-defined]
count_error.is_error = True  # type: ignore[attr-defined]


def _source(comparison: slotkit.Comparison) -> str:
    return "attention" if comparison.output.has_attention else "decoder"
