"""Refiners: from coarse masks to masks that follow the photo."""

import slotkit


@slotkit.hookimpl
def slotkit_register(registry: slotkit.Registry) -> None:
    registry.add("refiner", "edges", "slotkit_refiners.edges:Edges", "Snap masks to colour edges")
