"""`export`: a model as one ONNX file, from pixels to masks."""

import copy
import importlib.util
import logging
import math
import warnings
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from slotkit._utils.errors import SlotkitError
from slotkit._utils.files import check_destination, write_atomically
from slotkit.config.merging import Overrides
from slotkit.loading import load
from slotkit.model import Model
from slotkit.parts.kinds import Part
from slotkit.segmentation.embeddings import appearance, embed

_PRODUCER = "slotkit"
_OUTPUTS = ("labels", "masks", "slots", "embeddings")
_MOST_BYTES = 2**31 - 2**24  # protobuf's limit on a file, less some room for the graph
_LEAST_AGREEMENT = 0.98
_WINITZKI = 0.147


def export(
    source: str | PathLike[str] | Model, *, out: str | PathLike[str], overrides: Overrides = ()
) -> Path:
    """Write a model as an ONNX file for any batch size, and check it with onnxruntime.

    Its input `pixels` is `B H W 3` bytes, at the model's `image_size`. Its outputs are `labels`,
    `B H W` bytes; soft `masks`, `B K h w`; `slots`, `B K S`; and `embeddings`, `B K E`. The refiner
    and the finder of objects are not part of it. It needs the extra `onnx`.

    Args:
        source: A run, a recipe with nothing to train, or a built model.
        out: The `.onnx` file.
        overrides: Changes to the config of a run or recipe, such as `["model.num_slots=10"]`.

    Raises:
        SlotkitError: If a part cannot be exported, with the reason.
    """
    if not all(map(importlib.util.find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise SlotkitError("export needs the extra onnx: pip install onnx onnxruntime onnxscript")
    path = check_destination(out, ".onnx", _is_an_export)
    if isinstance(source, Model) and overrides:
        raise SlotkitError("Overrides cannot change a built model. Pass them to slotkit.load.")
    model = copy.deepcopy(source) if isinstance(source, Model) else load(source, overrides)
    _require_exportable(model.float().cpu())
    graph = _FromPixels(model).eval().requires_grad_(False)
    pixels = _trial_pixels(model.config.model.image_size)
    labels = graph(pixels)[0].numpy()  # so that the model's own errors show as they are
    proto = _traced(graph, pixels[:2])
    proto.producer_name = _PRODUCER
    content = proto.SerializeToString()
    _require_same_labels(content, pixels.numpy(), labels)
    write_atomically(path, content)
    return path


class _FromPixels(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        images = pixels.permute(0, 3, 1, 2).float().contiguous() / 255
        masks, features, grouping = self.model.masks_of(images)
        with_ground = torch.cat([masks, 1 - masks.sum(dim=1, keepdim=True)], dim=1)
        labels = F.interpolate(with_ground, images.shape[2:], mode="bilinear").argmax(dim=1).byte()
        return labels, masks, grouping.slots, embed(masks, appearance(features, self.model.target))


def _require_exportable(model: Model) -> None:
    if not model.target.takes_images:
        raise SlotkitError("This model cannot be exported: its inputs are not images.")
    for name, part in model.named_modules():
        if isinstance(part, Part) and part.export_obstacle:
            raise SlotkitError(f"model.{name} cannot be exported: {part.export_obstacle}.")
    if sum(values.nbytes for values in model.state_dict().values()) > _MOST_BYTES:
        raise SlotkitError("This model cannot be exported: one ONNX file holds at most 2 GB.")


def _trial_pixels(side: int) -> Tensor:
    """Three images of coloured patches. Their number differs from that of the traced batch."""
    generator = torch.Generator().manual_seed(0)
    patches = F.interpolate(torch.rand(3, 3, 4, 4, generator=generator), (side, side))
    images = 0.9 * patches + 0.1 * torch.rand(patches.shape, generator=generator)
    return (255 * images).byte().permute(0, 2, 3, 1).contiguous()


def _traced(graph: nn.Module, pixels: Tensor) -> Any:
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)  # it reports on packages that play no part here
    try:
        with warnings.catch_warnings(action="ignore"):
            program: Any = torch.onnx.export(
                graph,
                (pixels,),
                input_names=["pixels"],
                output_names=_OUTPUTS,
                dynamic_shapes=({0: torch.export.Dim("batch")},),
                dynamo=True,
                custom_translation_table={torch.ops.prims.erf_inv.default: _inverse_erf},
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause: BaseException = error
        while cause.__cause__ is not None:
            cause = cause.__cause__
        reason = str(cause).strip().partition("\n")[0][:300]
        raise SlotkitError(f"This model cannot be exported: {reason}") from error
    finally:
        logger.setLevel(level)
    proto = program.model_proto
    for node in proto.graph.node:  # these notes hold the paths of this machine's source files
        del node.metadata_props[:]
    return proto


def _inverse_erf(values: Any) -> Any:
    """For a prior's noise, as ONNX lacks it: Winitzki's approximation, then Newton's method."""
    from onnxscript import opset18 as op

    logs = op.Log((values * -1.0 + 1.0) * (values + 1.0))
    middle = logs * 0.5 + 2 / (math.pi * _WINITZKI)
    root = op.Sign(values) * op.Sqrt(op.Abs(op.Sqrt(middle * middle - logs / _WINITZKI) - middle))
    for _ in range(2):
        root = root - (op.Erf(root) - values) * op.Exp(root * root) * (math.pi**0.5 / 2)
    return root


def _require_same_labels(content: bytes, pixels: np.ndarray, labels: np.ndarray) -> None:
    import onnxruntime

    try:
        session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
        (theirs,) = session.run(["labels"], {"pixels": pixels})
    except Exception as error:  # onnxruntime's errors share no other base
        raise SlotkitError(f"This model cannot be exported: onnxruntime says: {error}") from error
    # The median forgives one image in which rounding broke a tie between two slots' starts.
    if (agreement := np.median((theirs == labels).mean(axis=(1, 2)))) < _LEAST_AGREEMENT:
        raise SlotkitError(
            f"This model cannot be exported: its ONNX graph gives the same label to only "
            f"{agreement:.1%} of the pixels."
        )


def _is_an_export(path: Path) -> bool:
    with path.open("rb") as file:
        return _PRODUCER.encode() in file.read(16)  # the producer's name is the second field
