import json
from pathlib import Path

import torch

import slotkit
from slotkit import weights

BY_COLOUR = """
[model]
encoder = "pixels"
prior = "farthest"
grouper = "kmeans"
decoder = "none"
num_slots = 2
image_size = 32
[train]
steps = 0
"""


def features_of(tokens, grid=None):
    grid = grid or (1, tokens.shape[1])
    target = slotkit.layers.to_map(tokens, grid)
    return slotkit.Features(tokens=tokens, grid=grid, inputs=tokens, target=target)


def randomised(module):
    """In float64, with no weight left at a special value such as the identity."""
    with torch.no_grad():
        for parameter in module.double().parameters():
            if parameter.requires_grad:
                parameter += 0.1 * torch.randn_like(parameter)
    return module


def assert_same_values_and_gradients(fast, plain, inputs):
    torch.testing.assert_close(fast, plain, rtol=1e-5, atol=1e-7)
    probes = [torch.randn_like(value) for value in fast]
    fast, plain = (torch.autograd.grad(side, inputs, probes) for side in (fast, plain))
    torch.testing.assert_close(fast, plain, rtol=1e-5, atol=1e-6)


def read_log(run):
    return [json.loads(line) for line in (run / "log.jsonl").read_text().splitlines()]


def assert_same_weights(a, b, **tolerances):
    saved = (weights.read(Path(run, "model.safetensors")) for run in (a, b))
    torch.testing.assert_close(*saved, **tolerances)


def losses(run):
    return [line["loss"] for line in read_log(Path(run)) if "loss" in line]


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
