"""A pretrained ViT from timm, read at any of its blocks."""

import weakref
from pathlib import Path
from typing import Any

import timm
import torch
import torch.nn.functional as F
from timm.layers import apply_rot_embed_cat
from timm.models.eva import Eva, EvaBlock
from timm.models.vision_transformer import Block, ResPostBlock, VisionTransformer
from torch import Tensor, nn

import slotkit
from slotkit.images import check_images
from slotkit.layers import Frozen, in_chunks, widened
from slotkit_encoders.int8 import in_int8
from slotkit_encoders.packed import PackedBlock, can_pack

_QUERIES, _KEYS = 0, 1
_AFTER_THE_BLOCKS = ("norm", "fc_norm")

# Kept outside the model, since packed weights can be neither copied nor saved.
_cpu_copies: weakref.WeakKeyDictionary[nn.Module, tuple] = weakref.WeakKeyDictionary()


class Backbone(Frozen):
    mean: Tensor
    std: Tensor
    is_from_file = True

    def __init__(self, name: str, weights: Path | None) -> None:
        super().__init__(_pretrained(name, weights))
        self.source = (name, weights)
        self.width: int = self.module.embed_dim
        self.depth = len(self.module.blocks)
        self.patch: int = self.module.patch_embed.patch_size[0]
        for key in ("mean", "std"):
            values = torch.tensor(self.module.pretrained_cfg[key]).view(3, 1, 1)
            self.register_buffer(key, values, persistent=False)

    @property
    def full_name(self) -> str:
        """timm's name for the model, with the default tag if none was given."""
        settings = self.module.pretrained_cfg
        return ".".join(filter(None, (settings["architecture"], settings.get("tag"))))

    @property
    def has_keys(self) -> bool:
        """Whether each block has one attention, whose keys are a linear map of its input."""
        return all(
            type(layer) in (Block, ResPostBlock, EvaBlock)
            and isinstance(layer.attn.k_norm, nn.Identity)
            for layer in self.module.blocks
        )

    def require_keys(self) -> None:
        if not self.has_keys:
            raise slotkit.SlotkitError(
                f"{self.source[0]} has parallel blocks or norms its keys, so slotkit cannot read "
                "its keys or its salience. Read the blocks' outputs, or choose another ViT."
            )

    def grid(self, height: int, width: int) -> tuple[int, int]:
        if height % self.patch or width % self.patch:
            good = (max(1, round(side / self.patch)) * self.patch for side in (height, width))
            raise slotkit.SlotkitError(
                f"{self.source[0]} needs sides that are multiples of {self.patch}, not "
                f"{height}×{width}. Try {'×'.join(map(str, good))}."
            )
        return height // self.patch, width // self.patch

    def normalised(self, images: Tensor) -> Tensor:
        check_images(images)
        self.grid(*images.shape[2:])
        return (images - self.mean) / self.std

    def rotation(self, images: Tensor) -> Tensor | None:
        """The rotary position code that each of DINOv3's blocks takes; None for other ViTs."""
        if not isinstance(self.module, Eva):
            return None
        rope: Any = self.module.rope
        return rope.get_embed(shape=self.grid(*images.shape[2:]))

    def output(self, images: Tensor, block: int, shared: dict[Any, Any]) -> Tensor:
        """The patch tokens after `block`, counted from 1, before any final norm."""
        return self._state(images, block, shared)[:, self.module.num_prefix_tokens :]

    def keys(self, images: Tensor, block: int, shared: dict[Any, Any]) -> Tensor:
        """The patches' attention keys in `block`, heads side by side, before any rotation."""
        self.require_keys()
        return self._project(self.output(images, block - 1, shared), block, _KEYS)

    def salience(self, images: Tensor, shared: dict[Any, Any]) -> Tensor:
        """The class token's attention to the patches in the last block, `B N`, with a mean of 1."""
        self.require_keys()
        layer, state = self.module.blocks[-1], self._state(images, self.depth - 1, shared)
        heads = (layer.attn.num_heads, -1)
        queries = self._project(state[:, 0], self.depth, _QUERIES).unflatten(-1, heads)
        queries, patches = queries * layer.attn.scale, state[:, self.module.num_prefix_tokens :]
        if (rotation := self.rotation(images)) is None:
            key_weights = layer.attn.qkv.weight.chunk(3)[_KEYS].unflatten(0, heads)
            probes = torch.einsum("bhe,hed->bhd", queries, key_weights)
            logits = probes @ _attention_input(layer, patches).mT
        else:  # each key turns by its own angle, so their map cannot fold into the query
            keys = self._project(patches, self.depth, _KEYS).unflatten(-1, heads).transpose(1, 2)
            keys = apply_rot_embed_cat(keys, rotation, half=layer.attn.rotate_half)
            logits = torch.einsum("bhe,bhne->bhn", queries, keys.to(queries.dtype))
        return widened(logits).softmax(dim=-1).mean(dim=1) * patches.shape[1]

    def _project(self, tokens: Tensor, block: int, third: int) -> Tensor:
        layer = self.module.blocks[block - 1]
        weight, bias = layer.attn.qkv.weight, layer.attn.qkv.bias
        bias = None if bias is None else bias.chunk(3)[third]
        if isinstance(layer, EvaBlock):  # which keeps its biases apart
            bias = (layer.attn.q_bias, layer.attn.k_bias)[third]
        return F.linear(_attention_input(layer, tokens), weight.chunk(3)[third], bias)

    def _state(self, images: Tensor, block: int, shared: dict[Any, Any]) -> Tensor:
        vit, key = self.module, (self.source[0], self.sharing_key, id(images))
        if key not in shared:
            # Keep `images` alive, so that Python cannot reuse its id.
            shared[key] = (images, [embed(vit, self.normalised(images))])
        states, precision = shared[key][1], shared.get("precision") if images.is_cpu else None
        weights_hash = self.digest if precision and len(states) <= block else ""
        while len(states) <= block:
            layer = vit.blocks[len(states) - 1]
            layer = _for_a_cpu(layer, precision, weights_hash) if precision else layer
            states.append(through(layer, states[-1], self.rotation(images)))
        return states[block]


def _for_a_cpu(block: Any, precision: str, weights_hash: str) -> nn.Module:
    """The block's fastest form. It is made on first use, and again if the weights change."""
    dtype = torch.bfloat16 if precision == "bfloat16" else torch.float32
    if precision != "int8" and (torch.is_grad_enabled() or not can_pack(block, dtype)):
        return block
    if _cpu_copies.get(block, ())[:2] != (precision, weights_hash):
        faster = in_int8(block) if precision == "int8" else PackedBlock(block, dtype)
        _cpu_copies[block] = precision, weights_hash, faster
    return _cpu_copies[block][2]


def _attention_input(block: Any, tokens: Tensor) -> Tensor:
    return tokens if isinstance(block, ResPostBlock) else block.norm1(tokens)


def embed(vit: Any, normalised: Tensor) -> Tensor:
    """What the first block reads."""
    tokens = vit._pos_embed(vit.patch_embed(normalised))
    return vit.norm_pre(tokens[0] if isinstance(vit, Eva) else tokens)


def through(block: nn.Module, tokens: Tensor, rotation: Tensor | None) -> Tensor:
    hidden, given = 4 * tokens.shape[1:].numel(), {} if rotation is None else {"rope": rotation}
    return in_chunks(lambda chunk: [block(chunk, **given)], tokens, values=hidden)[0]


def _pretrained(name: str, weights: Path | None) -> VisionTransformer | Eva:
    if "_dinov3" in name and timm.models.is_model_in_modules(name, ["eva"]):
        vit = slotkit.pretrained.timm_model(name, weights, unused=_AFTER_THE_BLOCKS)
        for block in vit.blocks:  # or it reads the weights of qkv, which int8 has packed away
            block.attn.qkv_bias_separate = True
        return vit
    families = ("vision_transformer", "deit")
    if timm.is_model(name) and not timm.models.is_model_in_modules(name, families):
        raise slotkit.SlotkitError(
            f"dino reads timm's plain ViTs, DeiTs and DINOv3 ViTs, and {name} is of another family."
        )
    return slotkit.pretrained.timm_model(
        name, weights, unused=_AFTER_THE_BLOCKS, dynamic_img_size=True, weight_init="skip"
    )
