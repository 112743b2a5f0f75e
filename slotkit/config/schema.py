"""The config's schema: every key with its type and default, and `read_config`."""

from collections.abc import Iterator, Mapping
from os import PathLike
from pathlib import PurePath
from typing import Annotated, Any, Literal

import attrs
import tomli_w
from pydantic import Field

from slotkit import options
from slotkit._utils.errors import SlotkitError, unknown
from slotkit.config import construction
from slotkit.config.merging import Overrides, layered, merge
from slotkit.options import Count, NonNegative, Positive, Side, Whole
from slotkit.registry import STAGE_KINDS, installed

Precision = Literal["auto", "float32", "bfloat16", "int8"]
Void = Literal["ignore", "background", "bench"]
Table = dict[str, Any]
SlotCount = Annotated[int, Field(ge=1, le=254)]  # labels are bytes, and 255 is void

Device = Annotated[str, Field(pattern=r"^(auto|cpu|(cuda|mps|xpu)(:\d+)?)$")]

_BATCH_PIXELS = 2**25
_INCIDENTAL = ("device", "data.root", "train.accumulate", "train.compile", "train.trackers")
MODEL_PARTS = ("encoder", "prior", "grouper", "predictor", "decoder")
_BLANK: Table = {"seed": 0, "device": "auto", "model": {}, "train": {}, "eval": {}}


@attrs.frozen(kw_only=True)
class ModelConfig:
    encoder: Table
    after_encoder: dict[str, Table] | None = None
    prior: Table
    grouper: Table
    after_grouper: dict[str, Table] | None = None
    predictor: Table | None = None
    decoder: Table | None
    num_slots: SlotCount = 6
    slot_dim: Count | None = None
    image_size: Side = 224
    loss_weights: dict[str, NonNegative] | None = None


@attrs.frozen(kw_only=True)
class TrainConfig:
    steps: Whole = 1000
    start_from: options.RunName | None = None
    batch_size: Count = 16
    frames: Count = 1
    accumulate: Count = 1
    images: Whole = 0
    views: Whole = 0
    optimizer: Literal["adam", "muon"] = "adam"
    lr: Positive = 4e-4
    muon_lr: Positive = 4e-3
    muon_kernels: bool = False
    lr_scale: dict[str, NonNegative] | None = None
    block_decay: Annotated[float, Field(gt=0, le=1)] = 1.0
    weight_decay: NonNegative | dict[str, NonNegative] = 0.0
    warmup: Whole = 0
    decay: Literal["none", "linear", "exponential", "cosine"] = "none"
    decay_after_warmup: bool = False
    final_lr: NonNegative = 0.0
    half_life: Count = 100_000
    clip: NonNegative = 1.0
    clip_norm: Literal["l2", "max"] = "l2"
    augmentation: Table | None = None
    losses: dict[str, Table] | None = None
    precision: Precision = "auto"
    compile: bool | Literal["auto"] = "auto"
    log_every: Count = 20
    checkpoint_every: Count = 500
    score_every: Whole = 0
    score_split: str = "train"
    trackers: tuple[Literal["tensorboard", "wandb"], ...] = ()


@attrs.frozen(kw_only=True)
class EvalConfig:
    split: str = "val"
    void: Void = "ignore"
    mask_size: Side = 320
    refine: bool = False
    whole: bool = False
    tracks: Literal["auto", "objects", "slots"] = "auto"
    metrics: Annotated[tuple[str, ...], Field(min_length=1)]
    images: Whole = 0
    batch_size: Count = 16
    precision: Precision = "auto"


@attrs.frozen(kw_only=True)
class Config:
    """A checked, complete config: `seed`, `device`, and the tables of its sections."""

    seed: int
    device: str = attrs.field(default="auto", eq=False)
    model: ModelConfig
    refiner: Table
    finder: Table
    data: Table
    train: TrainConfig
    eval: EvalConfig

    def to_table(self) -> Table:
        table = options.storable(attrs.asdict(self))
        table["model"].setdefault("decoder", "none")
        return table

    def to_toml(self) -> str:
        """The config as the text of a file that `read_config` reads back."""
        return tomli_w.dumps(self.to_table())

    @property
    def eval_batch_size(self) -> int:
        """`eval.batch_size`, or fewer where images or masks are very large."""
        side = max(self.model.image_size, self.eval.mask_size)
        return max(1, min(self.eval.batch_size, _BATCH_PIXELS // side**2))

    def essence(self) -> Table:
        """The settings that affect a run's weights and scores, by dotted key.

        Two configs for which these are equal describe the same run.
        """
        order = {f"model.{k}": list(getattr(self.model, k) or ()) for k in STAGE_KINDS}
        return {k: v for k, v in flattened(self.to_table()).items() if k not in _INCIDENTAL} | order

    def parts(self) -> Iterator[tuple[str, Table]]:
        """The kind and the table of each part that it names."""
        yield from (("dataset", self.data), ("refiner", self.refiner), ("finder", self.finder))
        yield from ((kind, spec) for kind in MODEL_PARTS if (spec := getattr(self.model, kind)))
        if self.train.augmentation:
            yield "augmentation", self.train.augmentation
        lists = {kind: getattr(self.model, kind) for kind in STAGE_KINDS}
        for kind, specs in (lists | {"loss": self.train.losses}).items():
            yield from ((kind, spec) for spec in (specs or {}).values())

    def model_settings(self) -> Table:
        """The seed and the model's settings by dotted key, without paths, since files may move."""
        settings = flattened({"seed": self.seed, "model": self.to_table()["model"]})
        return {k: v for k, v in settings.items() if not PurePath(str(v)).is_absolute()}


def flattened(table: Mapping[str, Any], prefix: str = "") -> Table:
    flat: Table = {}
    for key, value in table.items():
        is_table = isinstance(value, Mapping)
        flat |= flattened(value, f"{prefix}{key}.") if is_table else {f"{prefix}{key}": value}
    return flat


Source = str | PathLike[str] | Mapping[str, Any] | Config


def read_config(source: Source, overrides: Overrides = ()) -> Config:
    """Read and check a config.

    Args:
        source: A recipe's name, a TOML file, a run folder, or the same content as a dict.
        overrides: `["train.steps=10"]` as on the command line, or `{"train.steps": 10}`.
    """
    defaults = merge(_BLANK, installed().defaults["config"])
    source = source.to_table() if isinstance(source, Config) else source
    table = layered(defaults, source, overrides)
    if wrong := table.keys() - attrs.fields_dict(Config).keys():
        key = min(wrong)
        sections = {"model": ModelConfig, "train": TrainConfig, "eval": EvalConfig}
        homes = [f"{name}.{key}" for name, cls in sections.items() if key in attrs.fields_dict(cls)]
        raise unknown("config key", key, homes or attrs.fields_dict(Config))
    for section in ("model", "train", "eval"):
        if not isinstance(table[section], Mapping):
            raise SlotkitError(
                f"{section} is a table: set one of its keys, as {section}.KEY=VALUE."
            )
    evaluation = EvalConfig(**options.checked(EvalConfig, table["eval"], "eval"))
    for metric in evaluation.metrics:
        installed().find("metric", metric)
    return Config(
        seed=options.conform(table["seed"], Annotated[int, Field(ge=0, lt=2**32)], "seed"),
        device=options.conform(table["device"], Device, "device"),
        model=_model(table["model"]),
        refiner=construction.resolve("refiner", table["refiner"], "refiner"),
        finder=construction.resolve("finder", table["finder"], "finder"),
        data=construction.resolve("dataset", table["data"], "data"),
        train=_train(table["train"]),
        eval=evaluation,
    )


def _model(table: Table) -> ModelConfig:
    if wrong := table.keys() - attrs.fields_dict(ModelConfig).keys():
        raise unknown("option of model:", min(wrong), attrs.fields_dict(ModelConfig))
    parts: Table = {kind: _listed(kind, table.get(kind), f"model.{kind}") for kind in STAGE_KINDS}
    for kind in MODEL_PARTS:
        is_absent = kind in ("predictor", "decoder") and table.get(kind) in (None, "none")
        stages = parts.get(f"after_{kind}") or {}
        nearby = [f"model.after_{kind}.{key}" for key in flattened(stages)]
        spec, where = table.get(kind, {}), f"model.{kind}"
        parts[kind] = None if is_absent else construction.resolve(kind, spec, where, nearby)
    sizes = {key: value for key, value in table.items() if key not in parts}
    return ModelConfig(**parts, **options.checked(ModelConfig, sizes, "model", skip=parts))


def _train(table: Table) -> TrainConfig:
    settings = options.checked(TrainConfig, table | {"losses": None, "augmentation": None}, "train")
    if (spec := table.get("augmentation")) not in (None, "none"):
        settings["augmentation"] = construction.resolve("augmentation", spec, "train.augmentation")
    settings["losses"] = _listed("loss", table.get("losses"), "train.losses")
    if settings["final_lr"] > settings["lr"]:
        raise SlotkitError("The rate falls to train.final_lr, so that must not be above train.lr.")
    return TrainConfig(**settings)


def _listed(kind: str, given: Any, where: str) -> dict[str, Table] | None:
    """Resolve a table of stages or losses, keeping their order.

    Each key is the name of its part, unless its value names another.
    """
    given = {} if given in (None, "none") else given
    given = options.conform(given, dict[str, Table | str | None], where)
    tables = {key: merge(key, x) for key, x in given.items() if x not in (None, "none")}
    return {
        key: construction.resolve(kind, x, f"{where}.{key}") for key, x in tables.items()
    } or None
