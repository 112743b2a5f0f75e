"""Groupers that learn nothing: the scores that a method has to beat."""

from pathlib import Path

import slotkit


@slotkit.hookimpl
def slotkit_register(registry: slotkit.Registry) -> None:
    registry.add("grouper", "blocks", "slotkit_baselines.blocks:Blocks", "Fixed rectangles")
    registry.add("grouper", "kmeans", "slotkit_baselines.kmeans:KMeans", "k-means on the tokens")
    registry.add_recipes(Path(__file__).with_name("recipes"))
