"""The caption that is printed with scores, which names the images and the protocol."""

from collections.abc import Iterable, Mapping
from typing import Any

MASK_SOURCES = ("attention", "decoder", "masks")
FRAMES = {"crop": "the centre crop", "whole": "the whole image"}


def caption(
    images: int,
    data: str,
    split: str,
    protocol: Mapping[str, Any],
    precision: str | None,
    measures: Iterable[str],
) -> str:
    unit = "clips" if "tracks" in protocol else "images"
    whole = f"{images:,} {unit} of the whole {data} data set"
    pieces = [whole if split == "all" else f"{images:,} {split} {unit} of {data}"]
    if rule := protocol.get("hold_out"):
        pieces.append(f"held out: {rule}")
    if any(measure.startswith(MASK_SOURCES) for measure in measures):
        size = protocol["mask_size"]
        rules = [f"void {protocol['void']}", f"masks of {size} px" if size else "whole frames"]
        if protocol["void"] == "bench":
            rules[0] = "object-centric-bench's protocol"
        if protocol.get("tracks", "given") != "given":
            rules.append(f"tracks of {protocol['tracks']}")
        # `refine` is None for masks from other code, since it is unknown whether they were refined.
        if (refiner := protocol["refine"]) is not None:
            rules.append(f"refined by {refiner['name']}" if refiner else "unrefined")
        if crop := protocol.get("crop"):
            rules.append(f"scored on {FRAMES['whole' if crop == 'none' else 'crop']}")
        pieces.append(", ".join(rules))
        if frames := protocol.get("frames"):
            shown = " or ".join(FRAMES[frame] for frame in frames)
            pieces.append(f"masks taken to show {shown} (--frame)")
    if precision not in (None, "float32"):
        pieces.append(f"frozen encoder in {precision}")
    return "; ".join(pieces)


def with_interval(mean: float, interval: Iterable[float]) -> str:
    return "{:.3f} [{:.3f}, {:.3f}]".format(mean, *interval)
