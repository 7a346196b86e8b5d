"""`millpond demo`."""

from __future__ import annotations

import shlex
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from millpond.cli.console import print_table, progress

if TYPE_CHECKING:
    from millpond.rca import Finding
    from millpond.simulation.demo import Outcome


def command(
    out: Annotated[Path, typer.Option(help="The folder to work in.")] = Path("millpond-demo"),
    seed: Annotated[int, typer.Option(min=0, help="Another seed makes another plant.")] = 0,
) -> None:
    """Simulate a pump plant with two planted faults, run the whole chain, and find them.

    Needs Java, and no server. Exits with status 1 if it misses what was planted.

    \b
    Example: millpond demo --out millpond-demo
    """
    began = time.monotonic()
    with progress("Starting") as spinner:

        def say(words: str) -> None:
            spinner(words)
            if not sys.stderr.isatty():  # It takes too long for a log to stay silent.
                print(f"{time.monotonic() - began:4.0f} s  {words}", file=sys.stderr, flush=True)

        from millpond.simulation.demo import run_demo

        outcome = run_demo(out, seed=seed, say=say)
    is_exact = outcome.recall == outcome.plant.recall
    _print_findings(outcome, is_exact)
    _print_next_steps(outcome, out)
    if not (outcome.shot_finding and outcome.lot_finding and is_exact):
        raise typer.Exit(1)


def _print_findings(outcome: Outcome, is_exact: bool) -> None:
    from millpond.simulation.demo import FORECAST_DAYS

    plant, findings = outcome.plant, outcome.findings
    print(
        f"\nA plant made {len(plant.pumps):,} pumps, and sent {len(plant.samples):,} OPC UA "
        f"samples and {len(plant.messages):,} station messages.\n"
        f"{findings.failures:,} pumps leaked at the end of the line. Why?\n"
    )
    rows = [
        [
            f"The plunger shook in {len(plant.stumbled)} shots. Only the curve's shape shows it",
            _in_words(outcome.shot_finding),
        ],
        [
            f"Seal lot {plant.bad_lot} is bad. Seals go into valves, and valves into pumps",
            _in_words(outcome.lot_finding),
        ],
        [
            f"{len(plant.recall)} pumps hold a seal of that lot",
            f"Recall list of {len(outcome.recall)}: {'exact' if is_exact else 'WRONG'}",
        ],
    ]
    planted = (outcome.shot_finding, outcome.lot_finding)
    rows += [
        ["(nothing)", _in_words(found)]
        for found in findings.reported
        if not any(found is one for one in planted)
    ]
    print_table(["Planted", "Found"], rows)
    tested = [row["forecast"] for row in outcome.forecast.to_pylist() if row["station"] == "eol"]
    print(f"\nForecast: {sum(tested):,.0f} good pumps in the next {FORECAST_DAYS} days.")


def _in_words(finding: Finding | None) -> str:
    if finding is None:
        return "MISSED"
    rates = f"{finding.fail_rate_in:.0%} leak, against {finding.fail_rate_out:.0%}"
    return f"{finding.rank}. {finding.rule}: {rates} ({finding.verdict})"


def _print_next_steps(outcome: Outcome, out: Path) -> None:
    print(f"\nThe report is {out / 'report.html'}, beside forecast.html and recall.csv.")
    print(f"To try next:\n\n  cd {shlex.quote(str(out))}")
    steps = {
        "serve": "the web page",
        f"trace {min(outcome.plant.recall)}": "all that went into one pump",
        f"trace {outcome.plant.bad_lot} --forward": "the recall list",
        'sql "SELECT * FROM gold.cycle_drift"': "the intensifier wears in the last week",
        "rca --target eol.result": "the analysis again",
    }
    for arguments, shows in steps.items():
        print(f"  millpond {arguments:<38}# {shows}")
