"""Slot Attention (Locatello et al. 2020), and DINOSAUR (Seitzer et al. 2023) as its recipe."""

from pathlib import Path

import slotkit


@slotkit.hookimpl
def slotkit_register(registry: slotkit.Registry) -> None:
    registry.add("grouper", "sa", "slotkit_sa.grouper:SlotAttention", "Slot Attention")
    registry.add_recipes(Path(__file__).with_name("recipes"))
