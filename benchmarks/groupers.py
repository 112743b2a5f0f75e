"""Time the groupers and the scores beside their baselines: python benchmarks/groupers.py

The two sides alternate in one process, on the same inputs and threads, in float32. A grouper's
time is a forward and a backward pass; on CUDA both sides are replayed as graphs, as in training.
"""

import sys
from pathlib import Path

import torch
from slot_attention import SlotAttention as PeerSlotAttention

import slotkit
from slotkit.metrics import overlaps
from slotkit.training.replay import Replayed
from slotkit_psa.groupers import PSA, PSAProj
from slotkit_sa.grouper import SlotAttention
from timing import DEVICE, machine, race

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import oracles

SIZES = {  # images, token grid, width, slots
    "VOC": (64, (14, 14), 256, 6),
    "CLEVR": (8, (128, 128), 64, 7),
}


def report(label, ours, baseline):
    fast, slow = race(ours, baseline)
    print(f"| {label} | {fast:.2f} | {slow:.2f} | {slow / fast:.1f}× |", flush=True)


def race_groupers(name, images, grid, width, slots):
    tokens = torch.randn(images, grid[0] * grid[1], width, requires_grad=True)
    start = torch.randn(images, slots, width, requires_grad=True)
    features = slotkit.Features(tokens=tokens, grid=grid, inputs=tokens, target=tokens)
    sizes = {"feature_dim": width, "slot_dim": width}

    def both_ways(forward):
        def run():
            torch.autograd.grad(forward().square().mean(), [tokens, *parameters], allow_unused=True)

        return Replayed(run) if DEVICE.type == "cuda" else run

    def broadcasting(psa, keys, values):
        weights, floor = psa.to_queries.weight, psa.variance_floor
        return oracles.psa(keys, values, start, weights, 3, floor, psa.temperature)[0]

    psa, proj = PSA(**sizes), PSAProj(**sizes)
    sa = SlotAttention(**sizes, hidden_dim=2 * width)
    peer = PeerSlotAttention(slots, width, hidden_dim=2 * width)
    parameters = [start, *(p for module in (psa, proj, sa, peer) for p in module.parameters())]
    report(
        f"`psa`, {name}",
        both_ways(lambda: psa(features, start).slots),
        both_ways(lambda: broadcasting(psa, tokens, tokens)),
    )
    report(
        f"`psa_proj`, {name}",
        both_ways(lambda: proj(features, start).slots),
        both_ways(lambda: broadcasting(proj, proj.to_keys(tokens), proj.to_values(tokens))),
    )
    report(
        f"`sa`, {name}",
        both_ways(lambda: sa(features, start).slots),
        both_ways(lambda: peer(tokens)),
    )


def race_attention():
    """The transformer decoder's attention at its size on VOC, through xformers if it runs."""
    inputs = [torch.randn(64, 196, 4, 192, dtype=torch.bfloat16).requires_grad_() for _ in range(3)]

    def plain(*inputs):
        inputs = (values.transpose(1, 2) for values in inputs)
        return torch.nn.functional.scaled_dot_product_attention(*inputs, is_causal=True)

    report(
        "Causal attention, against torch's",
        lambda: slotkit.layers.attention(*inputs, causal=True).sum().backward(),
        lambda: plain(*inputs).sum().backward(),
    )


def race_scores():
    def patches(labels):
        return torch.randint(labels, (16, 8, 8)).byte().cpu().numpy().repeat(40, 1).repeat(40, 2)

    pred, truth = patches(6), patches(4)
    report(
        "Four scores, 16 masks",
        lambda: [(t.mbo(), t.miou(), t.fg_ari(), t.ari()) for t in overlaps(pred, truth)],
        lambda: [oracles.mask_scores(*pair, "ignore") for pair in zip(pred, truth, strict=True)],
    )


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_default_device(DEVICE)
    print(f"{machine()}\n")
    print("| Work | slotkit, ms | Baseline, ms | Ratio |\n|---|--:|--:|--:|")
    for name, size in SIZES.items():
        race_groupers(name, *size)
    if DEVICE.type == "cuda":
        race_attention()
    else:
        race_scores()
