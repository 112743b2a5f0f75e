"""The script that makes the files in `shipped_means`: python -m slotkit_encoders.means --help

The shipped ones are of 400 photos of Pascal VOC 2007, none of which is in VOC 2012's `val`.
"""

import sys
from pathlib import Path
from typing import Any

import cyclopts
import torch

import slotkit
from slotkit.cli import main
from slotkit.crops import crop_photo
from slotkit.images import as_floats, find_images, open_photo
from slotkit_encoders.backbone import Backbone
from slotkit_encoders.layers import Layer


@torch.no_grad()
def write_means(
    model: str,
    photos: Path,
    out: Path,
    *,
    weights: Path | None = None,
    count: int = 400,
    image_size: int = 224,
) -> None:
    """Average each block's normed output and keys over the centre crops of some photos.

    Args:
        model: One of timm's plain ViTs.
        photos: A folder of photos that you will not score on.
        out: The safetensors file to write.
        weights: A local file of the model's weights.
        count: The most photos to use, spread evenly over the folder.
        image_size: The crops' side.
    """
    if out.exists():
        raise slotkit.SlotkitError(f"{out} would be overwritten. Choose another file.")
    count = slotkit.options.conform(count, slotkit.options.Count, "--count")
    paths = find_images(photos)
    if not paths:
        raise slotkit.SlotkitError(f"{photos} holds no image.")
    paths = paths[:: max(1, len(paths) // count)][:count]
    backbone = Backbone(model, weights)
    blocks = range(1, backbone.depth + 1)
    layers = [Layer(block=block, keys=keys) for block in blocks for keys in (False, True)]
    means = {layer.name: torch.zeros(backbone.width) for layer in layers}
    with slotkit.progress("Encoding", len(paths)) as advance:
        for path in paths:
            image = as_floats(crop_photo(open_photo(path), image_size))[None]
            shared: dict[Any, Any] = {}
            for layer in layers:
                means[layer.name] += layer.read(backbone, image, shared)[0].mean(0) / len(paths)
            advance()
    slotkit.weights.write(out, {name: mean.half() for name, mean in means.items()})


if __name__ == "__main__":
    sys.exit(main(app=cyclopts.App(default_command=write_means, result_action="return_value")))
