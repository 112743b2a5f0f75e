"""Real processes under torchrun, which meet on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import slotkit
from helpers import assert_same_weights, losses, read_log

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*collapsed"),
    pytest.mark.skipif(sys.platform != "linux", reason="needs torchrun and signals"),
]

SCRIPT = """
import json, os, signal, slotkit
from slotkit._utils.processes import process_group

def stop_one_process(_, step):
    if step == 3 and process_group().rank == 1:
        signal.raise_signal(signal.SIGINT)

found, slotkit.Prior.set_step = {}, stop_one_process
try:
    slotkit.train("tiny.toml", out="two")
except KeyboardInterrupt:
    found["stopped"] = slotkit.weights.step_of(slotkit.runs.folder.Run("two").weights_file)
slotkit.train("tiny.toml", out="two", overrides=["train.accumulate=2"])
found["five"] = slotkit.evaluate("one", report="page.html").to_csv()
found["single"] = slotkit.evaluate("one", overrides=["eval.images=1"]).scores
try:
    slotkit.train("tiny.toml", out="two", overrides=["seed=1"])
except slotkit.SlotkitError as error:
    found["refusal"] = str(error)
swept = slotkit.sweep("tiny.toml", ["train.lr=1e30,1e-3", "train.steps=3"], out="sweep")
found["swept"] = [len(swept.runs), len(swept.failed)]
json.dump(found, open(f"found-{process_group().rank}.json", "w"))
"""


@pytest.fixture
def one(tiny):
    """A run by one process, with noise, dropout, scores and a batch that two cannot halve."""
    changes = {"batch_size": 5, "score_every": 3, "precision": "float32"}
    config = slotkit.read_config(
        tiny | {"train": tiny["train"] | changes}, ["eval.precision=float32", "device=cpu"]
    )
    Path("tiny.toml").write_text(config.to_toml())
    return slotkit.train("tiny.toml", out="one").folder


def on_cpu(cache):
    settings = {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    return os.environ | settings | {"SLOTKIT_CACHE": str(Path(f"{cache}-cache").resolve())}


def launcher(port, *arguments, name="team", cwd=None):
    command = [sys.executable, "-m", "torch.distributed.run", "--master-addr", "127.0.0.1"]
    command += ["--master-port", port, *arguments]
    return subprocess.Popen(
        list(map(str, command)), env=on_cpu(name), cwd=cwd, stdout=subprocess.PIPE, text=True
    )


def finished(process):
    try:
        printed, _ = process.communicate(timeout=300)
    finally:
        process.send_signal(signal.SIGTERM)
    assert process.returncode == 0
    return printed


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def test_two_processes_train_stop_resume_score_and_fail_as_one(one):
    Path("script.py").write_text(SCRIPT)
    finished(launcher(free_port(), "--nproc-per-node", 2, "script.py"))
    first, second = (json.loads(Path(f"found-{rank}.json").read_text()) for rank in (0, 1))
    assert first == second
    assert (first["stopped"], first["swept"]) == (4, [1, 1])
    assert "seed is 0 there" in first["refusal"]
    assert losses("two") == pytest.approx(losses(one), rel=1e-4)
    assert_same_weights("two", one, rtol=0, atol=1e-4)
    assert [line["step"] for line in read_log(Path("two")) if "scores" in line] == [3, 6]
    model = slotkit.load(one)
    assert first["five"] == slotkit.evaluate(model).to_csv()
    assert first["single"] == slotkit.evaluate(model, overrides=["eval.images=1"]).scores
    assert Path("page.html").read_text().count("<article>") == 5


def test_two_launchers_with_no_shared_disk_work_as_two_machines(one):
    def on_both(*command):
        port, machines = free_port(), []
        for rank in (0, 1):
            Path(f"machine-{rank}").mkdir(exist_ok=True)
            place = ("--nnodes", 2, "--node-rank", rank, "--nproc-per-node", 1, "-m", "slotkit")
            machines.append(launcher(port, *place, *command, name=rank, cwd=f"machine-{rank}"))
        return list(map(finished, machines))

    on_both("train", Path("tiny.toml").resolve(), "--out", "run")
    assert_same_weights("machine-0/run", one, rtol=0, atol=1e-4)
    assert not Path("machine-1/run").exists()
    printed = on_both("eval", one.resolve(), "--json")
    assert (json.loads(printed[0])["scores"], printed[1]) == (
        slotkit.evaluate(slotkit.load(one)).scores,
        "",
    )
