"""The words that go with every score: what was scored, and how."""

from collections.abc import Iterable, Mapping
from typing import Any

MASK_SOURCES = ("attention", "decoder", "masks")


def caption(
    images: int,
    data: str,
    split: str,
    protocol: Mapping[str, Any],
    precision: str | None,
    measures: Iterable[str],
) -> str:
    pieces = [f"{images:,} {split} images of {data}"]
    if rule := protocol.get("hold_out"):
        pieces.append(f"held out: {rule}")
    if any(measure.startswith(MASK_SOURCES) for measure in measures):
        refined = (
            f"refined by {refiner['name']}" if (refiner := protocol["refine"]) else "unrefined"
        )
        pieces.append(f"void {protocol['void']}, masks of {protocol['mask_size']} px, {refined}")
    if precision not in (None, "float32"):
        pieces.append(f"frozen encoder in {precision}")
    return "; ".join(pieces)


def with_interval(mean: float, interval: Iterable[float]) -> str:
    return "{:.3f} [{:.3f}, {:.3f}]".format(mean, *interval)
