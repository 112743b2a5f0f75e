"""Slots through time: predictors, the losses of VideoSAUR and SlotContrast, and recipes."""

from pathlib import Path

import slotkit


@slotkit.hookimpl
def slotkit_register(registry: slotkit.Registry) -> None:
    for kind, name, target, summary in (
        ("predictor", "carry", "carry:Carry", "Masks carried along similar tokens"),
        ("predictor", "transformer", "transformer:Transformer", "A transformer over the slots"),
        ("loss", "slot_contrast", "losses:SlotContrast", "Keep each slot like itself over time"),
        ("loss", "temporal_similarity", "losses:TemporalSimilarity", "Predict where patches go"),
    ):
        registry.add(kind, name, f"slotkit_video.{target}", summary)
    registry.add_recipes(Path(__file__).with_name("recipes"))
