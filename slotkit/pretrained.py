"""Loading pretrained networks from timm, with weights from the Hub or from a local file."""

import inspect
import zipfile
from pathlib import Path
from typing import Any

import safetensors.torch
import timm
import torch
import torch.nn.functional as F

from slotkit._utils.errors import SlotkitError, reason_of, unknown
from slotkit.parts.records import Tensors


class _WithoutRandomStart(torch.overrides.TorchFunctionMode):
    """Skips random initialisation, which takes longer than loading the weights.

    Each skipped tensor is marked with a NaN, so that one that is never loaded is noticed.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.nn.init.kaiming_uniform_:
            return kwargs["tensor"].detach().view(-1)[0].fill_(torch.nan)
        return func(*args, **kwargs or {})


class _WithoutResampling(torch.overrides.TorchFunctionMode):
    """Stops timm from resampling weights of another size, which would silently change the model."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.interpolate:
            raise ValueError("they were made for another patch size or grid of positions")
        return func(*args, **kwargs or {})


def timm_model(
    name: str, weights: Path | None, *, unused: tuple[str, ...] = (), **options: Any
) -> Any:
    """A model without its classifier, with weights from the Hub or a file, and never random.

    Args:
        name: timm's name for it.
        weights: A file of this very model's weights. Those of another are refused.
        unused: Top-level modules that the caller never runs, so the file may differ in them.
        options: For `timm.create_model`.
    """
    if not timm.is_model(name):
        raise unknown("timm model", name, timm.list_pretrained("vit*dino*"))
    try:
        with torch.random.fork_rng(devices=[]), _WithoutRandomStart():
            model = timm.create_model(name, pretrained=not weights, num_classes=0, **options)
        if weights:
            with _WithoutResampling():
                _load(model, Path(weights), unused)
        for key, values in model.named_parameters():  # timm may pass over a missing key
            if values.flatten()[:1].isnan().any():
                raise LookupError(f"they lack {key}")
    except Exception as error:  # the hub, the network and the file each fail in their own way
        raise SlotkitError(
            f"Cannot load the weights of {name} from {weights or 'the Hugging Face Hub'} "
            f"({reason_of(error)}). Download model.safetensors from huggingface.co/timm/{name}, "
            "and set the option weights to its path."
            + " If the file holds another model, name that model instead."
            * bool(weights)
        ) from error
    return model


def read_state(path: Path) -> Tensors:
    """The tensors in a safetensors file or a torch checkpoint, with nothing in it executed."""
    if is_safetensors(path):
        return timm.models.clean_state_dict(safetensors.torch.load_file(path))
    if not zipfile.is_zipfile(path):  # torch cannot read its older format safely
        raise ValueError("it is neither safetensors nor a whole file of PyTorch 1.6 or later")
    return timm.models.load_state_dict(str(path), weights_only=True)


def is_safetensors(path: Path) -> bool:
    """The content tells the format, since the Hub's cache keeps files without their suffix."""
    with path.open("rb") as file:
        return file.read(9)[8:] == b"{"  # a length, and then JSON


def _load(model: Any, path: Path, unused: tuple[str, ...]) -> None:
    if _is_npz(path):  # as Google publishes its ViTs
        model.load_pretrained(str(path))
        return
    state = read_state(path)
    if to_timms_names := getattr(inspect.getmodule(model), "checkpoint_filter_fn", None):
        state = to_timms_names(state, model)
    missing, extra = model.load_state_dict(state, strict=False)
    heads = model.pretrained_cfg.get("classifier") or ()
    spare = {
        key.split(".")[0] for key in (*unused, *([heads] if isinstance(heads, str) else heads))
    }
    if needed := [key for key in missing if key.split(".")[0] not in spare]:
        raise LookupError(f"they lack {needed[0]}")
    for key in extra:  # what lies outside the model, such as a pretraining decoder, does no harm
        if (owner := key.split(".")[0]) not in spare and hasattr(model, owner):
            raise LookupError(f"they hold {key}, which this model does not have")


def _is_npz(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return any(member.endswith(".npy") for member in archive.namelist())
    except zipfile.BadZipFile:
        return False
