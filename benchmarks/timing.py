"""What the benchmarks share: a race between sides that alternate in one process."""

import ctypes
import re
import statistics
import time
from pathlib import Path

import attrs
import torch

from slotkit._utils.devices import best_device

DEVICE = best_device()


@attrs.frozen
class Race:
    """A row of the table of targets. `ours` and each of the `baselines` is a function of nothing.

    The fastest baseline counts. Times are divided by `items`, and `operations` is for one call.
    """

    work: str
    target: float | None
    ours: object
    baselines: dict
    items: int = 1
    operations: float | None = None
    precision: str = "float32"


def reuse_all_memory():
    """slotkit's allocator settings, and more: no block is too large to reuse.

    Otherwise a baseline with huge tensors spends most of its time on page faults.
    """
    mallopt, trim_threshold, mmap_max = ctypes.CDLL(None).mallopt, -1, -4
    mallopt(trim_threshold, -1)
    mallopt(mmap_max, 0)


def machine():
    if DEVICE.type == "cuda":
        return f"{torch.cuda.get_device_name()}, torch {torch.__version__}"
    processor = torch.cpu.get_capabilities()["cpu_name"]
    return f"{processor}, {torch.get_num_threads()} threads, torch {torch.__version__}"


def race(*sides, rounds=5, calls=None):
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


def peak_megabytes(side):
    """How far one call raises the card's memory, or on Linux the process's."""
    if DEVICE.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        side()
        return (torch.cuda.max_memory_allocated() - before) / 1e6
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _peak_kilobytes()
    side()
    return (_peak_kilobytes() - before) / 1e3


def _peak_kilobytes():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
