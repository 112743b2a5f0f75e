"""Pretrained networks from timm."""

from pathlib import Path
from typing import Any

import timm
import torch

from slotkit.errors import SlotkitError, unknown


class _WithoutRandomStart(torch.overrides.TorchFunctionMode):
    """Drawing weights takes longer than loading them. A NaN marks each until it is replaced."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.nn.init.kaiming_uniform_:
            return kwargs["tensor"].detach().view(-1)[0].fill_(torch.nan)
        return func(*args, **kwargs or {})


def timm_model(name: str, weights: Path | None, **options: Any) -> Any:
    """A model without its classifier, with weights from the Hub or a file, and never random."""
    if not timm.is_model(name):
        raise unknown("timm model", name, timm.list_pretrained("vit*dino*"))
    overlay = {"file": str(weights)} if weights else None
    try:
        with torch.random.fork_rng(devices=[]), _WithoutRandomStart():
            model = timm.create_model(
                name, pretrained=True, pretrained_cfg_overlay=overlay, num_classes=0, **options
            )
        for key, values in model.named_parameters():  # timm may pass over a missing key
            if values.flatten()[:1].isnan().any():
                raise LookupError(f"they lack {key}")
    except Exception as error:  # the hub, the network and the file each fail in their own way
        reason = " ".join(str(error).split())[:200]
        raise SlotkitError(
            f"Cannot load the weights of {name} from {weights or 'the Hugging Face Hub'} "
            f"({reason}). Download model.safetensors from huggingface.co/timm/{name}, and set "
            "the option weights to its path."
        ) from error
    return model
