import slotkit


@slotkit.hookimpl
def slotkit_register(registry: slotkit.Registry) -> None:
    registry.add("grouper", "softmax", "slotkit_softmax.grouper:Softmax", "Soft k-means")
