"""`slotkit export`, checked with onnxruntime."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

import slotkit
from slotkit.deployment.onnx_file import _is_an_export
from slotkit_psa.groupers import PSA


def assert_same_as_torch(model, file, pixels):
    session = onnxruntime.InferenceSession(file)
    for batch in (pixels[:1], pixels):
        labels, masks, slots, _ = session.run(None, {"pixels": batch})
        with torch.no_grad():
            grouping = model.group(torch.from_numpy(batch).permute(0, 3, 1, 2) / 255)[1]
        np.testing.assert_allclose(masks, grouping.masks, atol=2e-3)
        np.testing.assert_allclose(slots, grouping.slots, atol=2e-3)
        assert (labels == model.segment(batch, refine=False).numpy()).mean() > 0.999


def test_the_distilled_model_exports_for_any_batch(shrink, voc, cli):
    changes = shrink("psa_distilled") | {"model.num_slots": 3, "eval.precision": "float32"}
    # An untrained head's tokens lie far apart. At the usual sharpness their densities would tie.
    changes["model.prior.sharpness"] = 5
    model = slotkit.Model(slotkit.read_config("psa_distilled", changes)).eval()
    model.save("run")
    assert cli("export", "run", "--out", "model.onnx")[0] == 0
    assert [path.name for path in Path().glob("model.*")] == ["model.onnx"]
    assert str(Path(slotkit.__file__).parent).encode() not in Path("model.onnx").read_bytes()
    images = slotkit.open_dataset(model.config).inputs(range(5), [0] * 5)
    assert_same_as_torch(model, "model.onnx", images.permute(0, 2, 3, 1).numpy())


def test_a_sampled_prior_draws_the_same_noise_and_only_an_export_is_replaced():
    grouper = {"name": "sa", "iterations": 1}
    model = slotkit.build(grouper, encoder="pixels", decoder=None, image_size=16).eval()
    slotkit.export(model, out="a.onnx")
    pixels = np.random.default_rng(0).integers(0, 256, (3, 16, 16, 3), dtype=np.uint8)
    assert_same_as_torch(model, "a.onnx", pixels)
    assert _is_an_export(Path("a.onnx"))
    Path("mine.onnx").write_text("mine")
    with pytest.raises(slotkit.SlotkitError, match="did not make it"):
        slotkit.export(model, out="mine.onnx")


def test_what_cannot_be_exported_is_refused_with_the_reason(training_free, small, cli):
    status, _, error = cli("export", training_free, "--out", "a.onnx")
    assert (status, "eigensolver" in error) == (1, True)
    with pytest.raises(slotkit.SlotkitError, match="not images"):
        slotkit.export(slotkit.build("psa", encoder=small("points"), slot_dim=2), out="a.onnx")

    @slotkit.register("grouper", "spectral")
    class Spectral(PSA):
        def forward(self, features, slots):
            return super().forward(features, torch.linalg.eigh(slots @ slots.mT)[1] @ slots)

    model = slotkit.build(
        {"name": "spectral", "iterations": 1}, encoder="pixels", decoder=None, image_size=8
    )
    with pytest.raises(slotkit.SlotkitError, match=r"cannot be exported: .*eigh"):
        slotkit.export(model, out="a.onnx")
    assert not Path("a.onnx").exists()
