"""What training minimises: the model's own losses, and those that the config adds."""

from torch import Tensor, nn

from slotkit._utils.errors import SlotkitError
from slotkit.config.construction import construct
from slotkit.data.loader import TARGETS, Batch
from slotkit.model import Model
from slotkit.parts.kinds import Augmentation, Precomputing
from slotkit.parts.records import Output, Tensors


class Objective(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model
        _require_right_frames(model)
        self.augmentation: Augmentation | None = None
        if spec := model.config.train.augmentation:
            self.augmentation = construct("augmentation", spec, model.sizes, "train.augmentation")
        given = {name for part in self.modules() for name in getattr(part, "gives", ())}
        self.losses = nn.ModuleDict()
        for name, spec in (model.config.train.losses or {}).items():
            self.losses[name] = construct("loss", spec, model.sizes, f"train.losses.{name}")
            if missing := sorted(set(getattr(self.losses[name], "needs", ())) - given):
                raise SlotkitError(
                    f"train.losses.{name} needs {' and '.join(missing)}, which neither the model "
                    "nor train.augmentation gives. Choose a part that does."
                )

    def precomputing(self) -> dict[str, Precomputing]:
        losses = {name: m for name, m in self.losses.items() if isinstance(m, Precomputing)}
        return self.model.precomputing() | {f"loss {name}": loss for name, loss in losses.items()}

    def forward(self, batch: Batch) -> tuple[Tensor, Tensors]:
        """The total, and each term by name."""
        frames = self.model.config.train.frames
        inputs = batch.inputs if frames == 1 else batch.inputs.unflatten(0, (-1, frames))
        output: Output = self.model(inputs, precomputed=batch.for_model)
        added: Tensors = {}
        for name, loss in self.losses.items():
            added |= loss(output, batch.precomputed[TARGETS] | batch.precomputed[f"loss {name}"])
        return sum(added.values(), output.loss), output.losses | added


def _require_right_frames(model: Model) -> None:
    settings, predictor = model.config.train, model.predictor
    learns = predictor is not None and any(p.requires_grad for p in predictor.parameters())
    if learns and settings.steps and settings.frames == 1:
        raise SlotkitError("model.predictor learns only from clips. Set train.frames to 2 or more.")
    if settings.augmentation and settings.frames > 1:
        raise SlotkitError("train.augmentation makes single scenes, so it needs train.frames=1.")
