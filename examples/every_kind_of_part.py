from pathlib import Path

import torch
from torch import nn

import slotkit
from slotkit.layers import to_tokens


@slotkit.register("encoder", "colours")
class Colours(slotkit.Encoder):
    def __init__(self, *, image_size: int, slot_dim: int):
        super().__init__()
        self.project, grid = nn.Conv2d(3, slot_dim, 1), (image_size, image_size)
        self.layout = slotkit.Layout(
            feature_dim=slot_dim, grid=grid, target_dim=3, target_grid=grid, target_kind="pixels"
        )

    def forward(self, images):
        tokens, grid = to_tokens(self.project(images)), tuple(images.shape[2:])
        return slotkit.Features(tokens=tokens, grid=grid, inputs=images, target=images)


@slotkit.register("prior", "jitter")
class Jitter(slotkit.Prior):
    def forward(self, features, num_slots):
        centre = features.tokens.mean(dim=1, keepdim=True)
        return centre + self.noise(features, num_slots, centre.shape[2])


@slotkit.register("decoder", "paint")
class Paint(slotkit.Decoder):
    def __init__(self, *, slot_dim: int, target_dim: int, target_grid: tuple[int, int]):
        super().__init__()
        self.colour, self.grid = nn.Linear(slot_dim, target_dim), target_grid

    def forward(self, grouping, features):
        picture = torch.einsum("bkc,bkhw->bchw", self.colour(grouping.slots), grouping.masks)
        return slotkit.Decoding(reconstruction=picture)

    def generate(self, slots):
        colour = self.colour(slots).mean(dim=1)
        return slotkit.Decoding(reconstruction=colour[..., None, None].expand(-1, -1, *self.grid))


@slotkit.register("loss", "entropy")
class Entropy(slotkit.Loss):
    def __init__(self, *, weight: float = 0.1):
        super().__init__()
        self.weight = weight

    def forward(self, output, precomputed):
        masks = output.grouping.masks
        return {"entropy": -self.weight * (masks * (masks + 1e-6).log()).mean()}


@slotkit.register("refiner", "blur")
class Blur(slotkit.Refiner):
    def forward(self, images, masks):
        return nn.functional.avg_pool2d(masks, 3, stride=1, padding=1, count_include_pad=False)


@slotkit.register("dataset", "stripes")
class Stripes(slotkit.Dataset):
    """A white band on black. `split` is None in training."""

    def __init__(self, *, image_size: int, split: str | None):
        self.ids, self.image_size = [f"{split}-{n}" for n in range(8)], image_size
        self.tops = torch.arange(8) / 12 + (0.04 if split else 0)

    def inputs(self, indices, views):
        return self.truth(indices, self.image_size).instances[:, None].repeat(1, 3, 1, 1).float()

    def truth(self, indices, size):
        below = torch.arange(size)[:, None] / size - self.tops[list(indices), None, None]
        return slotkit.Truth(instances=((below >= 0) & (below < 0.3)).expand(-1, -1, size).int())


@slotkit.register("metric", "segments")
def segments(comparison):
    labels = comparison.labels
    return {source: [len(image.unique()) for image in labels[source]] for source in labels}


Path("stripes.toml").write_text("""
data = "stripes"
refiner = "blur"
train = { steps = 20, lr = 0.03, losses.entropy.weight = 0.5 }
eval = { metrics = ["mbo_i", "segments"], mask_size = 16, refine = true }

[model]
encoder = "colours"
prior = "jitter"
grouper = "psa"
decoder = "paint"
slot_dim = 8
image_size = 16
""")
slotkit.register("recipe", "stripes")(Path("stripes.toml").resolve())

slotkit.testing.check_encoder("colours")
slotkit.testing.check_dataset("stripes")
print(slotkit.evaluate(slotkit.train("stripes", out="runs/stripes").folder).scores)
