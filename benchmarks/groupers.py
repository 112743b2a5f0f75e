"""Time the groupers and the scores beside their baselines: python benchmarks/groupers.py

The two sides alternate in one process, on the same inputs and threads, in float32. A grouper's
time is a forward and a backward pass.
"""

import statistics
import sys
import time
from pathlib import Path

import torch
from slot_attention import SlotAttention as PeerSlotAttention

import slotkit
from slotkit.metrics import overlaps
from slotkit_psa.groupers import PSA, PSAProj
from slotkit_sa.grouper import SlotAttention

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import oracles

SIZES = {  # images, token grid, width, slots
    "VOC": (64, (14, 14), 256, 6),
    "CLEVR": (8, (128, 128), 64, 7),
}


def race(label, ours, baseline, rounds=7):
    times = {ours: [], baseline: []}
    for _ in range(rounds + 1):
        for side, taken in times.items():
            start = time.perf_counter()
            side()
            taken.append(time.perf_counter() - start)
    fast, slow = (1000 * statistics.median(taken[1:]) for taken in times.values())
    print(f"| {label} | {fast:.1f} | {slow:.1f} | {slow / fast:.1f}× |", flush=True)


def race_groupers(name, images, grid, width, slots):
    tokens = torch.randn(images, grid[0] * grid[1], width, requires_grad=True)
    start = torch.randn(images, slots, width, requires_grad=True)
    features = slotkit.Features(tokens=tokens, grid=grid, inputs=tokens, target=tokens)
    sizes = {"feature_dim": width, "slot_dim": width}

    def both_ways(forward):
        def run():
            tokens.grad = None
            forward().square().mean().backward()

        return run

    def broadcasting(psa, keys, values):
        weights, floor = psa.to_queries.weight, psa.variance_floor
        return oracles.psa(keys, values, start, weights, 3, floor, psa.temperature)[0]

    psa, proj = PSA(**sizes), PSAProj(**sizes)
    race(
        f"`psa`, {name}",
        both_ways(lambda: psa(features, start).slots),
        both_ways(lambda: broadcasting(psa, tokens, tokens)),
    )
    race(
        f"`psa_proj`, {name}",
        both_ways(lambda: proj(features, start).slots),
        both_ways(lambda: broadcasting(proj, proj.to_keys(tokens), proj.to_values(tokens))),
    )
    sa = SlotAttention(**sizes, hidden_dim=2 * width)
    peer = PeerSlotAttention(slots, width, hidden_dim=2 * width)
    race(
        f"`sa`, {name}",
        both_ways(lambda: sa(features, start).slots),
        both_ways(lambda: peer(tokens)),
    )


def race_scores():
    def patches(labels):
        return torch.randint(labels, (16, 8, 8)).byte().numpy().repeat(40, 1).repeat(40, 2)

    pred, truth = patches(6), patches(4)
    race(
        "Four scores, 16 masks",
        lambda: [(t.mbo(), t.miou(), t.fg_ari(), t.ari()) for t in overlaps(pred, truth)],
        lambda: [oracles.mask_scores(*pair, "ignore") for pair in zip(pred, truth, strict=True)],
    )


if __name__ == "__main__":
    torch.manual_seed(0)
    processor = torch.cpu.get_capabilities()["cpu_name"]
    print(f"{processor}, {torch.get_num_threads()} threads, torch {torch.__version__}\n")
    print("| Work | slotkit, ms | Baseline, ms | Ratio |\n|---|--:|--:|--:|")
    for name, size in SIZES.items():
        race_groupers(name, *size)
    race_scores()
