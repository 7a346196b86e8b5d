"""Sample plant files with known contents: press exports, welding runs and pictures of a die."""

import io
from collections.abc import Iterator
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from millpond.core.tables import write_table

# Name, unit, nominal value and standard deviation. Tolerances are five of those either side.
PRESS_PARAMETERS = (
    ("press_force", "kN", 850.0, 6.0),
    ("stroke_length", "mm", 120.0, 0.08),
    ("oil_temperature", "°C", 46.0, 0.8),
    ("cushion_pressure", "bar", 65.0, 1.1),
)
# Category, cause number, description, i_class, order type and minutes.
_STOPS = (
    ("Tooling", "210", "Die change", 0, "PM02", 25),
    ("Mechanical", "104", "Feeder jam", 1, None, 6),
    ("Electrical", "317", "Light curtain tripped", 1, None, 3),
    ("Hydraulic", "122", "Oil leak at the cushion", 1, "PM01", 40),
)
RUN_VARIABLES = {
    "CMT": {"current": (118.0, 2.0), "voltage": (14.1, 0.2), "wire_feed": (4.5, 0.05)},
    "COAXwire": {"laser_power": (1800.0, 15.0), "wire_feed": (1.2, 0.02)},
}


def press_table(
    start: datetime, strokes: int, *, seconds: int = 30, drift: float = 0.0, seed: int = 0
) -> pa.Table:
    """Return a press export with a reading of each parameter at each stroke, on a naive clock.

    About one stroke in 150 also reports an interruption. Over the last quarter of the strokes
    the force rises by `drift` standard deviations.
    """
    random = np.random.default_rng(seed)
    names, units, nominal, sigma = map(np.array, zip(*PRESS_PARAMETERS, strict=True))
    stroke, parameter = np.divmod(np.arange(strokes * len(names)), len(names))
    scores = random.standard_normal(len(stroke))
    scores += (parameter == 0) * drift * np.clip(4 * stroke / strokes - 3, 0, None)
    times = np.datetime64(start, "s") + stroke * seconds
    stopped = (random.random(strokes) < 1 / 150)[stroke]
    kind = pa.array(random.integers(len(_STOPS), size=strokes)[stroke], mask=~stopped)
    category, cause, description, i_class, order, minutes = (
        pa.array(column).take(kind) for column in zip(*_STOPS, strict=True)
    )
    order_numbers = pa.array(times.astype(np.int64) // 60, mask=np.asarray(order.is_null()))
    return pa.table(
        {
            "dt": times,
            "sensorID": pa.array([f"S{101 + place}" for place in range(len(names))]).take(
                parameter
            ),
            "param_name": pa.array(names).take(parameter),
            "result_value": np.round(nominal[parameter] + sigma[parameter] * scores, 3),
            "unit": pa.array(units).take(parameter),
            "lower_tolerance": np.round(nominal - 5 * sigma, 3)[parameter],
            "upper_tolerance": np.round(nominal + 5 * sigma, 3)[parameter],
            "result_state": pc.if_else(np.abs(scores) > 5, "NOK", "OK"),
            "workcycle_counter": np.ones(len(stroke), np.int64),
            "locationID": pa.repeat("L0401", len(stroke)),
            "category": category,
            "cause_number": cause,
            "description": description,
            "i_class": i_class,
            "i_start": pa.array(times, mask=~stopped),
            "i_end": pa.array(times + 60 * np.asarray(minutes.fill_null(0)), mask=~stopped),
            "duration": minutes,
            "order_type": order,
            "order_number": order_numbers,
        }
    )


def as_csv(table: pa.Table) -> bytes:
    stream = io.BytesIO()
    write_table(table, stream)
    return stream.getvalue()


def run_file(start: datetime, process: str = "CMT", *, samples: int = 200, seed: int = 0) -> bytes:
    """Return a finished run, sampled every 100 ms, whose values ramp up to their set points."""
    random = np.random.default_rng(seed)
    means, sigmas = zip(*RUN_VARIABLES[process].values(), strict=True)
    ramp = np.minimum(1, 0.5 + np.arange(samples) / 20)[:, None]
    values = np.round(ramp * means + random.standard_normal((samples, len(means))) * sigmas, 2)
    lines = [";".join(map(str, [100 * step, *row])) for step, row in enumerate(values.tolist())]
    end = start + timedelta(seconds=-(-samples // 10))
    return "\n".join([f"{start:%Y%m%d_%H%M%S};{process};{start}", *lines, f"end;{end}\n"]).encode()


def die_pictures(count: int, overflows: set[int], *, seed: int = 0) -> Iterator[bytes]:
    """Yield JPEG pictures of an open die. Those at the places in `overflows` show metal left in it.

    Light, noise and the camera's position vary from picture to picture.
    """
    from PIL import Image, ImageDraw

    random = np.random.default_rng(seed)
    for place in range(count):
        picture = Image.new("L", (640, 480), 70)
        draw = ImageDraw.Draw(picture)
        draw.rectangle((80, 60, 560, 420), 120)
        draw.ellipse((200, 130, 440, 350), 45)
        for left in (130, 470):
            draw.rectangle((left, 200, left + 40, 280), 55)
        if place in overflows:
            draw.ellipse((476, 215, 504, 255), 190)
        shaken = np.roll(np.asarray(picture), random.integers(-1, 2, 2), axis=(0, 1))
        lit = shaken * random.uniform(0.85, 1.15) + random.normal(0, 6, shaken.shape)
        stream = io.BytesIO()
        Image.fromarray(lit.clip(0, 255).astype(np.uint8)).save(stream, "JPEG", quality=80)
        yield stream.getvalue()
