"""The frozen ViT beside the same one in OpenVINO and onnxruntime."""

import sys
from functools import partial

import timm
import torch

import slotkit
from slotkit._utils.devices import choose_precision, precomputing
from timing import DEVICE, Race

sys.modules["openvino_telemetry"] = None  # or importing OpenVINO reports its use
CASES = (("default", 448), ("default", 224), ("voc_dinosaur", 224))


def peers(name, images):
    """By precision, a function for each runtime that runs timm's model on `images`."""
    import onnxruntime
    import openvino

    vit = timm.create_model(name, pretrained=True, img_size=images.shape[-1]).eval()
    threads, pixels = torch.get_num_threads(), images.numpy()
    graph = openvino.convert_model(torch.export.export(vit, (images,)), input=list(images.shape))
    found = {}
    for precision, hint in {"float32": "f32", "bfloat16": "bf16"}.items():
        settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": hint}
        compiled = openvino.compile_model(graph, "CPU", settings | {"ENABLE_CPU_PINNING": False})
        found[precision] = {"OpenVINO": partial(compiled, pixels)}
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")  # between its turns
    program = torch.onnx.export(vit, (images,), input_names=["x"], dynamo=True, verbose=False)
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString(), options)
    found["float32"]["onnxruntime"] = partial(session.run, None, {"x": pixels})
    return found


@torch.no_grad()
def tokens(backbone, images, precision):
    with precomputing(precision, DEVICE) as shared:
        return backbone.output(images, backbone.depth, shared)


def races():
    for recipe, side in CASES:
        backbone, images = slotkit.build(recipe).encoder.backbone, torch.rand(1, 3, side, side)
        count, width = (side // backbone.patch) ** 2 + 1, backbone.width
        operations = backbone.depth * count * (24 * width**2 + 4 * count * width)
        baselines, name = peers(backbone.full_name, images), f"`{backbone.full_name}` at {side}"
        for precision in sorted({choose_precision("auto", DEVICE), "float32"}):
            ours, floats = (
                partial(tokens, backbone, images, precision),
                precision.replace("int8", "float32"),
            )
            yield Race(f"{name}, {precision}", 1, ours, baselines[floats], 1, operations, floats)
