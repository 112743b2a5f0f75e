"""What an exact resume needs, in one file so that it is never half new."""

from slotkit import weights
from slotkit.errors import SlotkitError
from slotkit.runs import Run
from slotkit.training.objective import Objective
from slotkit.training.optimizer import Optimizer


def save(run: Run, objective: Objective, optimizer: Optimizer, step: int) -> None:
    sections = {"weights": weights.own_state(objective), "optimizer": optimizer.state()}
    tensors = {f"{s}/{key}": value for s, state in sections.items() for key, value in state.items()}
    weights.write(run.checkpoint_file, tensors, step)
    run.write_weights(objective.model, step)


def restore(run: Run, objective: Objective, optimizer: Optimizer) -> int | None:
    """Load the run's checkpoint and give its step, or None if training has not begun."""
    if not run.checkpoint_file.exists():
        if run.weights_file.exists():
            raise SlotkitError(
                f"{run.folder} has weights but no checkpoint to resume from. Choose another folder."
            )
        return None
    sections: dict[str, dict] = {"weights": {}, "optimizer": {}}
    for path, value in weights.read(run.checkpoint_file).items():
        section, _, key = path.partition("/")
        sections[section][key] = value
    weights.restore(objective, sections["weights"], run.checkpoint_file)
    optimizer.restore(sections["optimizer"])
    step = weights.step_of(run.checkpoint_file)
    # A kill may have come between the two files. Weights that a user saved have no step.
    if not run.weights_file.exists() or weights.step_of(run.weights_file) not in (step, None):
        run.write_weights(objective.model, step)
    return step
