"""The device and the precision that are fastest here."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from slotkit.config import Precision


def best_device() -> torch.device:
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def reuse_memory() -> None:
    """Have glibc keep up to 1 GB of freed memory. Otherwise each step faults its pages in anew."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold, mallopt = -1, -3, ctypes.CDLL(None).mallopt
        mallopt(trim_threshold, 2**30)
        mallopt(mmap_threshold, 2**25)  # its greatest value


def spare_memory(device: torch.device) -> int:
    """Bytes of the device's own memory in which to keep cached tokens."""
    return torch.cuda.mem_get_info(device)[0] // 4 if device.type == "cuda" else 0


def choose_precision(wanted: Precision, device: torch.device) -> Precision:
    """bfloat16 only where the hardware has it: emulated, it is slower than float32.

    Other x86 processors take int8, which only a frozen ViT uses. The rest is then in float32.
    """
    has_int8 = device.type == "cpu" and torch.cpu._is_avx2_supported()
    if wanted != "auto":
        return "float32" if wanted == "int8" and not has_int8 else wanted
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and (
            torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
        )
    return "bfloat16" if native else "int8" if has_int8 else "float32"


def autocast(precision: Precision, device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=precision == "bfloat16")


@contextmanager
def frozen_stage(precision: Precision, device: torch.device) -> Iterator[dict]:
    """The context for one batch's calls of `precompute`. It yields their `shared`."""
    with autocast(precision, device):
        yield {"precision": precision}
