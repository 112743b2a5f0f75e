"""The groupers, forwards and backwards in float32, and the scores, beside their baselines."""

import sys
from pathlib import Path

import numpy as np
import torch
from slot_attention import SlotAttention as PeerSlotAttention

import slotkit
from slotkit.metrics import overlaps
from slotkit.training.replay import Replayed
from slotkit_psa.groupers import PSA, PSAProj
from slotkit_sa.grouper import SlotAttention
from timing import DEVICE, Race

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import oracles

SIZES = {  # images, token grid, width, slots, and the targets for PSA and SA
    "VOC": (64, (14, 14), 256, 6, 10, 2),
    "CLEVR": (8, (128, 128), 64, 7, 40, 3),
}


def grouper_races(name, images, grid, width, slots, psa_target, sa_target):
    with torch.device(DEVICE):
        tokens = torch.randn(images, grid[0] * grid[1], width, requires_grad=True)
        start = torch.randn(images, slots, width, requires_grad=True)
        sizes = {"feature_dim": width, "slot_dim": width}
        psa, proj, sa = PSA(**sizes), PSAProj(**sizes), SlotAttention(**sizes)
        peer = PeerSlotAttention(slots, width, hidden_dim=2 * width)
    features = slotkit.Features(tokens=tokens, grid=grid, inputs=tokens, target=tokens)
    parameters = [start, *(p for module in (psa, proj, sa, peer) for p in module.parameters())]

    def both_ways(forward):
        def run():
            torch.autograd.grad(forward().square().mean(), [tokens, *parameters], allow_unused=True)

        return Replayed(run) if DEVICE.type == "cuda" else run

    def broadcasting(psa, keys, values):
        weights, floor = psa.to_queries.weight, psa.variance_floor
        return oracles.psa(keys, values, start, weights, 3, floor, psa.temperature)[0]

    formulas = "the formulas, broadcast"
    for label, grouper, baseline, target, plain in (
        ("psa", psa, formulas, psa_target, lambda: broadcasting(psa, tokens, tokens)),
        (
            "psa_proj",
            proj,
            formulas,
            psa_target,
            lambda: broadcasting(proj, proj.to_keys(tokens), proj.to_values(tokens)),
        ),
        ("sa", sa, "`slot-attention`", sa_target, lambda: peer(tokens)),
    ):
        ours = both_ways(lambda grouper=grouper: grouper(features, start).slots)
        yield Race(f"`{label}`, {name}", target, ours, {baseline: both_ways(plain)})


def races():
    for name, size in SIZES.items():
        yield from grouper_races(name, *size)


def scoring_races():
    """Smooth random segments, with outlines about as long as those of real masks."""

    def segments(count):
        return slotkit.metrics.labels.to_labels(
            torch.randn(16, count, 7, 7).softmax(1), (320, 320)
        ).numpy()

    pred, truth = segments(6), segments(4).astype(np.int32)
    yield Race(
        "Four scores of 16 masks",
        None,
        lambda: [(t.mbo(), t.miou(), t.fg_ari(), t.ari()) for t in overlaps(pred, truth)],
        {
            "a loop, and scikit-learn": lambda: list(
                map(oracles.mask_scores, pred, truth, ["ignore"] * 16, strict=True)
            )
        },
    )
