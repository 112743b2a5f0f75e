import functools

import pytest
import torch

import slotkit
from helpers import losses


@pytest.fixture(params=["sa mlp", "psa_proj transformer"])
def model(request, small):
    grouper, decoder = request.param.split()
    parts = {"encoder": small("dino"), "decoder": small(decoder)}
    yield slotkit.build(grouper, **parts, slot_dim=16, image_size=32).eval()
    torch.compiler.reset()


@pytest.mark.parametrize("training", [False, True])
def test_dinosaur_and_psa_compile_with_no_graph_break(model, training):
    images, sides = torch.rand(2, 3, 32, 32), []
    for side in (torch.compile(model.train(training), fullgraph=True, backend="eager"), model):
        torch.manual_seed(0)
        loss = side(images).loss
        sides.append([loss, *torch.autograd.grad(loss, list(model.grouper.parameters()))])
    torch.testing.assert_close(*sides)


def test_they_export_for_any_batch_and_the_file_opens(model):
    batch = ({0: torch.export.Dim.DYNAMIC},)
    program = torch.export.export(model, (torch.rand(2, 3, 32, 32),), dynamic_shapes=batch)
    torch.export.save(program, "model.pt2")
    images = torch.rand(3, 3, 32, 32)
    ours, exported = model(images), torch.export.load("model.pt2").module()(images)
    torch.testing.assert_close((exported.slots, exported.masks), (ours.slots, ours.masks))


@pytest.mark.filterwarnings("ignore:.*collapsed")
def test_a_compiled_step_trains_as_a_plain_one(tiny, monkeypatch):
    graphs = []

    def backend(graph, _):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend=backend))
    slotkit.train(tiny, out="plain")
    assert not graphs
    slotkit.train(tiny, out="compiled", overrides=["train.compile=true"])
    assert len(graphs) == 1
    assert losses("compiled") == pytest.approx(losses("plain"), rel=1e-3)
