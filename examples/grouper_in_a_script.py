import slotkit


@slotkit.register("grouper", "one_look")
class OneLook(slotkit.Grouper):
    def __init__(self, *, slot_dim: int) -> None:
        super().__init__()
        self.scale = slot_dim**-0.5

    def forward(self, features, slots):
        logits = self.scale * slots @ features.tokens.mT
        slots = logits.softmax(dim=2) @ features.tokens
        masks = logits.softmax(dim=1).unflatten(-1, features.grid)
        return slotkit.Grouping(slots=slots, masks=masks)


slotkit.testing.check_grouper("one_look")
print(slotkit.available("grouper"))
