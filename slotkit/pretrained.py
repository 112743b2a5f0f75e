"""Pretrained networks from timm."""

from pathlib import Path
from typing import Any

import timm
import torch

from slotkit.errors import SlotkitError, unknown


class _WithoutRandomStart(torch.overrides.TorchFunctionMode):
    """Drawing weights that are about to be replaced takes longer than loading those."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return None if func is torch.nn.init.kaiming_uniform_ else func(*args, **kwargs or {})


def timm_model(name: str, weights: Path | None, **options: Any) -> Any:
    """A model without its classifier, with weights from the Hub or a file, and never random."""
    if not timm.is_model(name):
        raise unknown("timm model", name, timm.list_pretrained("vit*dino*"))
    overlay = {"file": str(weights)} if weights else None
    try:
        with torch.random.fork_rng(devices=[]), _WithoutRandomStart():
            return timm.create_model(
                name, pretrained=True, pretrained_cfg_overlay=overlay, num_classes=0, **options
            )
    except Exception as error:  # the hub, the network and the file each fail in their own way
        reason = " ".join(str(error).split())[:200]
        raise SlotkitError(
            f"Cannot load the weights of {name} from {weights or 'the Hugging Face Hub'} "
            f"({reason}). Download model.safetensors from huggingface.co/timm/{name}, and set "
            "the option weights to its path."
        ) from error
