"""Peak memory of the commands on 3,000 and 30,000 photos: python benchmarks/memory.py [COUNT ...]

The photos are 64 pixels a side and the ViT is tiny, so that any growth with their number shows.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import safetensors.torch
import timm
from PIL import Image

CONFIG = """
data = "folder"
train = { steps = STEPS, batch_size = 100, views = 1 }
eval = { mask_size = 64, batch_size = 64 }
[model]
encoder = { name = "dino", model = "test_vit", weights = "vit.safetensors" }
grouper = "psa_proj"
decoder = { name = "mlp", hidden_dim = 32 }
slot_dim = 16
image_size = 64
"""
COMMANDS = (
    "train config.toml --data . --out run",
    "eval run",
    "segment images --out out --model run --no-refine",
    "extract run --out slots.h5",
)


def prepare(folder, count):
    random = np.random.default_rng(0)
    for kind in ("images", "masks"):
        (folder / kind).mkdir()
    for number in range(count):
        labels = random.integers(3, size=(4, 4), dtype=np.uint8).repeat(16, 0).repeat(16, 1)
        photo = random.integers(256, size=(3, 3), dtype=np.uint8)[labels]
        Image.fromarray(photo).save(folder / f"images/{number}.jpg")
        Image.fromarray(labels).save(folder / f"masks/{number}.png")
    (folder / "config.toml").write_text(CONFIG.replace("STEPS", str(count // 100)))
    weights = timm.create_model("test_vit").state_dict()
    safetensors.torch.save_file(weights, folder / "vit.safetensors")


def peak_of_command(command, folder):
    environment = os.environ | {"SLOTKIT_CACHE": str(folder / ".cache")}
    arguments = [sys.executable, "-m", "slotkit", *command.split()]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    _, status, usage = os.wait4(
        subprocess.Popen(arguments, cwd=folder, env=environment, **quiet).pid, 0
    )
    assert status == 0, command
    return usage.ru_maxrss / 1024


if __name__ == "__main__":
    print("| Photos |", *(f"`{command.split()[0]}` |" for command in COMMANDS))
    print("|--:|" + "--:|" * len(COMMANDS))
    for count in map(int, sys.argv[1:] or (3_000, 30_000)):
        with tempfile.TemporaryDirectory() as scratch:
            prepare(Path(scratch), count)
            peaks = [peak_of_command(command, Path(scratch)) for command in COMMANDS]
        print(f"| {count:,} |", *(f"{peak:,.0f} MB |" for peak in peaks), flush=True)
