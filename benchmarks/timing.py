"""What the benchmarks share: a race between sides that alternate in one process."""

import statistics
import time

import torch

from slotkit.hardware import best_device

DEVICE = best_device()


def machine():
    if DEVICE.type == "cuda":
        return f"{torch.cuda.get_device_name()}, torch {torch.__version__}"
    processor = torch.cpu.get_capabilities()["cpu_name"]
    return f"{processor}, {torch.get_num_threads()} threads, torch {torch.__version__}"


def race(*sides, rounds=7, calls=None):
    """Each side's median time for a call, in milliseconds. The first round only warms up."""
    calls = calls or (1 if DEVICE.type == "cpu" else 10)
    times = [[] for _ in sides]
    for _ in range(rounds + 1):
        for side, taken in zip(sides, times, strict=True):
            start = time.perf_counter()
            for _ in range(calls):
                side()
            if DEVICE.type != "cpu":
                torch.accelerator.synchronize()
            taken.append((time.perf_counter() - start) / calls)
    return [1000 * statistics.median(taken[1:]) for taken in times]
