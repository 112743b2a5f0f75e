"""A wrapper that draws any grouper's masks tighter around objects."""

import slotkit


@slotkit.hookimpl
def slotkit_register(registry: slotkit.Registry) -> None:
    registry.add("grouper", "trim", "slotkit_trim.grouper:Trim", "Give outlines to the ground")
