"""slotkit's defaults, and recipes for the papers' experiments and for small versions of them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import slotkit


@slotkit.hookimpl
def slotkit_register(registry: slotkit.Registry) -> None:
    for folder in ("photos", "scenes", "one_object"):
        registry.add_recipes(Path(__file__).with_name(folder))
    config = {
        "model": {"encoder": "dino", "prior": "gaussian", "decoder": "mlp"},
        "refiner": "edges",
        "finder": "pieces",
        "data": "voc",
        "eval": {"metrics": ["mbo_i", "mbo_c", "miou", "fg_ari"]},
    }
    registry.defaults |= {"config": config, "demo": "sprites_demo", "score": "voc_blocks"}
    registry.defaults["items"] = "torch"
    registry.defaults["clip_metrics"] = ("j", "f", "video_mbo", "video_fg_ari")
    registry.defaults["build"] = _defaults_that_learn


def _defaults_that_learn(given: dict[str, Any]) -> dict[str, Any]:
    """Settings for plain DINO tokens. Narrow slots that start from tokens learn the soonest."""
    encoder, decoder = (_as_table(given.get(kind, {})) for kind in ("encoder", "decoder"))
    is_plain = encoder.get("name", "dino") == "dino" and encoder.keys() <= {"name", "weights"}
    if not is_plain or "after_encoder" in given:
        return {}
    centred = {"layers": [{"block": -1, "centre": 1.0}], "standardise_target": True}
    defaults: dict[str, Any] = {"prior": "farthest", "slot_dim": 32}
    defaults["encoder"] = {"name": "dino", "hidden_dim": 256, **centred}
    if given["grouper"] == "psa_proj":
        defaults["grouper"] = {"name": "psa_proj", "eval_iterations": 8}
    if decoder.get("name") == "transformer" and "style" not in decoder:
        small = {"width": 128, "layers": 2, "position_code": True}
        defaults["decoder"] = {"name": "transformer", **small}
    return defaults


def _as_table(part: Any) -> Mapping[str, Any]:
    return part if isinstance(part, Mapping) else {"name": part}
