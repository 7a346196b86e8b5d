"""How often the planted cause comes first, and how often a cause is reported where there is none.

python -m benchmarks.rca_accuracy [--full] [--seed N] [--runs N] [--secom-runs N] [--large-runs N]
"""

import sys
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from scipy.special import expit, ndtri
from scipy.stats import rankdata

from benchmarks import rca_peer
from benchmarks.harness import DATA, FULL, record
from millpond import rca
from millpond.core.tables import read_table
from millpond.simulation.traps import FAIL, NO_CAUSE, TARGET, TRAPS, Trap, is_found, simulate_trap


def option(name: str, default: int) -> int:
    return int(sys.argv[sys.argv.index(name) + 1]) if name in sys.argv else default


SEED = option("--seed", 100_000)  # Development used seeds below 10,000.


def compare(what: str, traps: Iterator[tuple[str, Trap]], goal: str, *, peer: bool = True) -> None:
    """Record the share of runs with the cause ranked first, and print it by kind."""
    results: dict[str, list[tuple[bool, bool, bool]]] = {}
    for kind, trap in traps:
        findings = rca.analyze(trap.table, TARGET, FAIL)
        ours = is_found(trap, [each.feature for each in findings.ranked])
        reported = is_found(trap, [each.feature for each in findings.reported])
        theirs = peer and is_found(trap, rca_peer.rank_features(trap.table, TARGET, FAIL))
        results.setdefault(kind, []).append((ours, reported, theirs))
    for kind, runs in results.items():
        ours, reported, theirs = np.sum(runs, axis=0)
        beside = f", peer {theirs}" if peer else ""
        print(
            f"  {kind:30} of {len(runs)}: first {ours}, as a cause {reported}{beside}", flush=True
        )
    ours, _, theirs = 100 * np.concatenate(list(results.values())).mean(axis=0)
    record(what, ours, "% of runs", rca_peer.NAME * peer, theirs if peer else None, goal)


def simulated(kinds: list[str], runs: int, parts: int) -> Iterator[tuple[str, Trap]]:
    for number, kind in enumerate(kinds):
        for run in range(runs):
            yield kind, simulate_trap(kind, SEED + 1000 * number + run, parts)


def false_alarms(runs: int, parts: int) -> None:
    alarms = dict.fromkeys(NO_CAUSE, 0)
    for kind, trap in simulated(list(NO_CAUSE), runs, parts):
        alarms[kind] += bool(rca.analyze(trap.table, TARGET, FAIL).reported)
    print("  " + ", ".join(f"{kind} {count} of {runs}" for kind, count in alarms.items()))
    share = 100 * sum(alarms.values()) / (runs * len(alarms))
    record(f"RCA: false alarms, {parts:,} parts", share, "% of runs", goal="at most 5")


def planted_in_secom(runs: int) -> Iterator[tuple[str, Trap]]:
    """Real signals, with results drawn anew from one of them at the real rate, with drift."""
    signals = read_table(DATA / "secom.csv.gz").drop_columns("result")
    values = {name: signals[name].to_numpy() for name in signals.column_names[1:]}
    usable = [n for n, v in values.items() if len(np.unique(v)) > 100 and np.isnan(v).mean() < 0.05]
    random = np.random.default_rng(SEED)
    for run in range(runs):
        name = usable[random.integers(len(usable))]
        ranks = rankdata(values[name], nan_policy="omit")
        score = np.nan_to_num(ndtri(ranks / (len(ranks) + 1)))
        kind, risk = [
            ("slope", 0.8 * score),
            ("upper tail", 1.8 * (score > 1.28)),
            ("both tails", 1.8 * (np.abs(score) > 1.64)),
        ][run % 3]
        risk = risk + np.linspace(0.5, -0.5, len(risk))
        failed = random.random(len(risk)) < expit(risk - np.log(np.exp(risk).mean() / 0.075))
        # SECOM holds many signals twice. A copy counts, for both sides.
        twins = [other for other in usable if _same(values[name], values[other])]
        table = signals.append_column(TARGET, pa.array(np.where(failed, FAIL, "OK")))
        yield kind, Trap(table, (name,), twins=tuple(twins))


def _same(first: np.ndarray, second: np.ndarray) -> bool:
    both = ~np.isnan(first + second)
    return bool(abs(np.corrcoef(rankdata(first[both]), rankdata(second[both]))[0, 1]) > 0.95)


def main() -> None:
    if runs := option("--runs", 12 if FULL else 2):
        traps = simulated(list(TRAPS), runs, 10_000)
        compare("RCA: cause first, 10,000 parts", traps, "at least 92, with half the peer's misses")
        false_alarms(8 * runs, 10_000)
    if (runs := option("--secom-runs", 6 * runs)) and (DATA / "secom.csv.gz").exists():
        compare("RCA: cause first in SECOM", planted_in_secom(runs), "at least 85")
    if runs := option("--large-runs", 2 if FULL else 0):
        traps = simulated(list(TRAPS), runs, 500_000)
        compare("RCA: cause first, 500,000 parts", traps, "at least 92", peer=False)
        false_alarms(3 * runs, 500_000)


if __name__ == "__main__":
    main()
