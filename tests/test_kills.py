"""Real signals, at moments that nobody chose."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import slotkit
from helpers import assert_same_weights, losses
from slotkit import weights

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*collapsed"),
    pytest.mark.skipif(sys.platform != "linux", reason="needs fork and signals"),
]
ON_ONE_CORE = {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}

# Each attempt is a fork, which spares it the imports.
FORKING = """
import json, os, random, signal, sys, warnings
import slotkit, slotkit.training, timm, torchvision
from slotkit.training.optimizer import Optimizer

warnings.simplefilter("ignore")
config = json.loads(sys.argv[1])

def attempt(out, cache, prepare=lambda: None):
    if child := os.fork():
        return child
    os.environ["SLOTKIT_CACHE"] = cache
    prepare()
    slotkit.train(config, out=out)
    os._exit(0)

def status(child):
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
"""

KILLS = """
def doom(events):
    # A kill comes at one of the next few writes, renames or steps, which need no clock to hit.
    left = iter(range(events))
    def mortal(function):
        def call(*arguments):
            if next(left, None) is None:
                print(function.__name__, flush=True)
                os.kill(os.getpid(), signal.SIGKILL)
            return function(*arguments)
        return call
    os.fsync, os.replace, Optimizer.step = map(mortal, (os.fsync, os.replace, Optimizer.step))

random.seed(0)
for kill in range(20):
    events = random.randrange(20)
    assert status(attempt("run", "cache", lambda: doom(events))) == -signal.SIGKILL
assert status(attempt("run", "cache")) == status(attempt("unbroken", "other")) == 0
"""

AT_ONCE = """
children = [attempt(out, "cache") for out in ("a", "b")]
assert [*map(status, children), status(attempt("alone", "other"))] == [0, 0, 0]
"""


def run(script, config):
    command = [sys.executable, "-c", FORKING + script, json.dumps(config)]
    return subprocess.check_output(command, env=os.environ | ON_ONE_CORE, text=True)


def test_a_run_killed_twenty_times_ends_as_an_unbroken_one(tiny):
    tiny["train"] |= {"steps": 40, "checkpoint_every": 2}
    assert set(run(KILLS, tiny).split()) == {"fsync", "replace", "step"}
    assert_same_weights("run", "unbroken", rtol=0, atol=0)
    assert losses("run") == losses("unbroken")
    assert not list(Path("run").rglob("*.partial"))


def test_two_runs_fill_one_cache_at_once(tiny):
    run(AT_ONCE, tiny)
    for out in ("a", "b"):
        assert_same_weights(out, "alone", rtol=0, atol=0)
    assert not list(Path("cache").rglob("*.partial"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_or_a_scheduler_saves_and_the_command_exits_cleanly(tiny, number, monkeypatch, cli):
    Path("tiny.toml").write_text(slotkit.read_config(tiny).to_toml())
    monkeypatch.setattr(
        slotkit.Prior, "set_step", lambda _, step: step == 3 and os.kill(os.getpid(), number)
    )
    with pytest.raises(SystemExit, match="130"):
        cli("train", "tiny.toml", "--out", "run")
    assert weights.step_of(Path("run/checkpoint.safetensors")) == 4
