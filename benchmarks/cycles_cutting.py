"""Cutting readings into cycles with features by phase, beside DuckDB and pandas on one thread.

The peers get the phases' spans for free, and make no grid. Their means are checked against ours.
"""

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa

from benchmarks.harness import FULL, record, timed
from millpond.core.config.cycles import CycleConfig
from millpond.pipelines.cycles.cutting import EVENTS, cut
from millpond.pipelines.cycles.shot import Shot, shot_features
from millpond.simulation import cell

SIGNALS, HERTZ, CYCLES = 50, 20 if FULL else 10, 60
STEPS = dict(zip(cell.PHASES, (0, 9, 12, 30, 41), strict=True))  # Seconds into the cycle.
RULE = CycleConfig.model_validate(
    {
        "asset": "cell",
        "counter": "counter",
        "phases": {name: {"tag": "step", "value": at} for name, at in STEPS.items()},
    }
)
STARTS = np.arange(CYCLES + 1) * 60_000_000


def one_hour():
    """Return readings in order of time, with the signals interleaved as a collector sends them."""
    rng = np.random.default_rng(0)
    ticks = np.arange(0, STARTS[-1], 1_000_000 // HERTZ)
    steps = (STARTS[:-1, None] + np.array([*STEPS.values()]) * 1_000_000).ravel()
    names = [f"signal{index}" for index in range(SIGNALS)]
    frame = pd.concat(
        [
            pd.DataFrame({"signal": "counter", "time_us": STARTS, "number": np.arange(CYCLES + 1)}),
            pd.DataFrame(
                {"signal": "step", "time_us": steps, "number": [*STEPS.values()] * CYCLES}
            ),
            *(
                pd.DataFrame(
                    {"signal": name, "time_us": ticks, "number": rng.normal(size=len(ticks))}
                )
                for name in names
            ),
        ]
    ).sort_values("time_us", kind="stable")
    return frame.reset_index(drop=True), pd.DataFrame({"start_us": steps})


def with_duckdb(readings, phases):
    connection = duckdb.connect(config={"threads": 1})
    connection.register("readings", readings)
    connection.register("phases", phases)
    return connection.sql("""
        SELECT start_us, signal, avg(number) AS mean, min(number), max(number)
        FROM readings ASOF JOIN phases ON time_us >= start_us GROUP BY ALL""").df()


def with_pandas(readings, phases):
    placed = pd.merge_asof(readings, phases, left_on="time_us", right_on="start_us")
    return (
        placed.groupby(["start_us", "signal"])["number"].agg(["mean", "min", "max"]).reset_index()
    )


def best_of_three(work):
    seconds = []
    for _ in range(3):
        with timed() as elapsed:
            result = work()
        seconds.append(elapsed.cpu)
    return result, min(seconds)


def main():
    pa.set_cpu_count(1)
    frame, phases = one_hour()
    plain = pa.Table.from_pandas(frame, preserve_index=False)
    given = {"reading_id": np.arange(len(plain))}
    given |= {name: plain[name] for name in plain.column_names}
    columns = [given.get(field.name, pa.nulls(len(plain), field.type)) for field in EVENTS]
    events = pa.table(columns, EVENTS.names).cast(EVENTS)

    cycles, ours = best_of_three(lambda: cut(RULE, 0, int(STARTS[-1]), events))
    mean = dict(cycles["features"][7].as_py())["shot_signal3_mean"]
    peers = {
        f"DuckDB {duckdb.__version__}": lambda: with_duckdb(plain, phases),
        f"pandas {pd.__version__}": lambda: with_pandas(frame, phases),
    }
    for peer, work in peers.items():
        found, theirs = best_of_three(work)
        same = found[(found.start_us == STARTS[7] + 9_000_000) & (found.signal == "signal3")]
        assert np.isclose(same["mean"].item(), mean)
        what = f"Cycle features of {len(plain) / 1e6:.1f} million readings"
        record(what, ours, "CPU s", peer, theirs)

    rng = np.random.default_rng(0)
    time = np.arange(cell.SHOT_SAMPLES) * cell.SHOT_STEP_SECONDS
    shots = [Shot(time, *cell.shot_curve(rng)) for _ in range(2000)]
    _, seconds = best_of_three(lambda: [shot_features(shot) for shot in shots])
    record("Features of shot curves of 400 samples", len(shots) / seconds, "shots a CPU s")


if __name__ == "__main__":
    main()
