"""The files that the plant's other machines drop: a press's log, weld runs and camera images."""

import csv
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from millpond.simulation.plant import FIRST_DAY, WEEKS

# The files' times are local and carry no zone, as such files' do. They fill the last week.
_MONDAY = FIRST_DAY.replace(tzinfo=None) + timedelta(weeks=WEEKS - 1, hours=-1)
# Tag, unit, mean, standard deviation and tolerance.
_PRESS_TAGS = (
    ("press_force", "kN", 850, 8, (810, 890)),
    ("oil_temperature", "°C", 48, 1, (40, 55)),
)
# Category, cause, description, whether unplanned, and maintenance order.
_STOPS = (
    ("mechanical", 12, "Blank jammed in the feeder", 1, ""),
    ("mechanical", 12, "Blank jammed in the feeder", 1, ""),
    ("hydraulic", 31, "Oil filter blocked", 1, "PM01"),
    ("maintenance", 90, "Weekly lubrication", 0, "PM02"),
    ("setup", 70, "Tool change", 0, ""),
)
_PRESS_COLUMNS = (
    *("dt", "sensorID", "param_name", "result_value", "unit", "lower_tolerance", "upper_tolerance"),
    *("result_state", "workcycle_counter", "locationID", "category", "cause_number", "description"),
    *("i_class", "i_start", "i_end", "duration", "order_type", "order_number"),
)


def write_files(drop: Path, seed: int = 0) -> None:
    """Fill the folders `press`, `runs` and `images` under `drop`."""
    rng = np.random.default_rng(seed)
    for name, write in {"press": _press, "runs": _runs, "images": _images}.items():
        (drop / name).mkdir(parents=True, exist_ok=True)
        write(drop / name, rng)


def _press(folder: Path, rng: np.random.Generator) -> None:
    """Write five days of one shift. On the last, the oil runs hot."""
    rows = []
    for day in range(5):
        morning = _MONDAY + timedelta(days=day)
        for minute in range(0, 480, 5):
            for tag, unit, mean, deviation, (low, high) in _PRESS_TAGS:
                heat = max(0, minute - 240) / 25 if (day, tag) == (4, "oil_temperature") else 0
                value = round(rng.normal(mean + heat, deviation), 1)
                state, time = "OK" if low <= value <= high else "NOK", timedelta(minutes=minute)
                rows.append(
                    [morning + time, f"S-{tag}", tag, value, unit, low, high, state, 1, "L1"]
                )
        for number, hour in enumerate((1, 4, 6)):
            category, cause, words, unplanned, order = _STOPS[(3 * day + number) % len(_STOPS)]
            start = morning + timedelta(hours=hour, minutes=int(rng.integers(30)))
            end = start + timedelta(minutes=int(rng.integers(4, 28)))
            stop = [category, cause, words, unplanned, start, end, (end - start).seconds]
            rows.append([start, *[""] * 8, "L1", *stop, order, order and 4000 + 3 * day + number])
    with (folder / "press.csv").open("w", newline="", encoding="utf-8") as file:
        padded = ([*row, *[""] * (len(_PRESS_COLUMNS) - len(row))] for row in rows)
        csv.writer(file).writerows([_PRESS_COLUMNS, *sorted(padded, key=lambda row: row[0])])


def _runs(folder: Path, rng: np.random.Generator) -> None:
    """Write six welds of twelve seconds. In the last, the wire feed stalls."""
    for number in range(6):
        start = _MONDAY + timedelta(days=4, hours=2, minutes=10 * number)
        values = rng.normal([118, 14, 4.5], [1.5, 0.15, 0.04], (120, 3))
        if number == 5:
            values[70:85] *= [0.7, 1.25, 0.4]
        lines = [
            f"{start:%Y%m%d_%H%M%S};CMT;{start}",
            *(";".join([str(100 * i), *(f"{v:.2f}" for v in row)]) for i, row in enumerate(values)),
            f"end;{start + timedelta(seconds=12)}\n",
        ]
        (folder / f"{start:%Y%m%d_%H%M%S}.csv").write_text("\n".join(lines), encoding="utf-8")


def _images(folder: Path, rng: np.random.Generator) -> None:
    """Write pictures of a flange. The last but one is cracked."""
    count = 40
    for number in range(count):
        picture = Image.new("L", (128, 128), 30)
        draw = ImageDraw.Draw(picture)
        draw.circle((64, 64), 52, fill=175)
        draw.circle((64, 64), 20, fill=30)
        if number == count - 2:
            draw.line([(78, 50), (90, 44), (101, 28)], fill=40, width=4)
        noisy = np.asarray(picture) + rng.normal(0, 3, (128, 128))
        taken: datetime = _MONDAY + timedelta(days=4, hours=2, minutes=number)
        path = folder / f"flange_{taken:%Y%m%d_%H%M%S}.png"
        Image.fromarray(noisy.clip(0, 255).astype(np.uint8)).save(path)
