"""Training towards a teacher's masks."""

import slotkit


@slotkit.hookimpl
def slotkit_register(registry: slotkit.Registry) -> None:
    registry.add("loss", "guidance", "slotkit_guidance.loss:Guidance", "Follow a teacher's masks")
