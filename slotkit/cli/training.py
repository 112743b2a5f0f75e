"""The commands that make runs: demo, train, sweep and convert."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import slotkit
from slotkit._utils.console import say
from slotkit.cli import tables
from slotkit.cli.common import Override, print_result, report_unreadable


def demo(*overrides: Override, out: Path = Path("runs/demo")) -> None:
    """Train a small model on generated sprites in a minute or two, with no download.

    Args:
        out: The folder for the run and its picture.
    """
    result = slotkit.demo(out, overrides)
    tables.print_scores({"untrained": result.untrained, "trained": result.trained})
    print(f"A picture of the slots: {result.picture}")


def train(recipe: str, /, *overrides: Override, out: Path, data: Path | None = None) -> int:
    """Train a model. The same command resumes a run that was stopped.

    Args:
        recipe: A recipe or a TOML file.
        out: The run's folder.
        data: The data set's folder. Generated data sets need none.
    """
    trained = slotkit.train(recipe, data, out=out, overrides=overrides)
    say(f"The run is in {trained.folder}")
    return report_unreadable(trained.unreadable)


def sweep(
    recipe: str,
    /,
    *grid: Annotated[str, Parameter(name="KEY=VALUES")],
    out: Path,
    data: Path | None = None,
    together: tuple[str, ...] = (),
) -> int:
    """Train every combination of some settings, and compare them. The same command resumes.

    Args:
        recipe: A recipe or a TOML file.
        grid: Each key's values, as model.grouper=sa,psa_proj seed=0,1,2 train.steps=100.
        out: The folder for the runs.
        data: The data set's folder. Generated data sets need none.
        together: Keys that vary in step, as model.grouper,model.decoder; repeat it for more groups.
    """
    groups = [[key.strip() for key in keys.split(",")] for keys in together]
    swept = slotkit.sweep(recipe, grid, data, out=out, together=groups)
    try:
        if swept.runs:
            print_result(slotkit.compare(swept.runs, data), tables.print_study, as_json=False)
    except slotkit.SlotkitError as error:
        say(f"The runs are trained, but there is no table: {error}")
    for folder, reason in swept.failed.items():
        say(f"error: {folder}: {reason}")
    say(f"Runs finished: {len(swept.runs)}, failed: {len(swept.failed)}. They are in {out}")
    return report_unreadable(swept.unreadable) or int(bool(swept.failed))


def convert(name: str, file: Path, /, *overrides: Override, out: Path) -> None:
    """Make a run from another project's checkpoint. Nothing in the file is executed.

    Args:
        name: A converter, from slotkit list converter.
        file: The checkpoint.
        out: The new run's folder.
    """
    slotkit.convert(name, file, out=out, overrides=overrides)
    say(f"The run is in {out}")
