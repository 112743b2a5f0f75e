"""Pretrained networks from timm."""

from pathlib import Path
from typing import Any

import timm

from slotkit.errors import SlotkitError, unknown


def timm_model(name: str, weights: Path | None, **options: Any) -> Any:
    """A model without its classifier, with weights from the Hub or a file, and never random."""
    if not timm.is_model(name):
        raise unknown("timm model", name, timm.list_pretrained("vit*dino*"))
    overlay = {"file": str(weights)} if weights else None
    try:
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
