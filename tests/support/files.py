"""Plant files for tests: read with no JVM, or dropped into a watched folder."""

import io
from collections import defaultdict
from contextlib import nullcontext

import pyarrow as pa

from millpond.core.config.files import FileFormat
from millpond.pipelines.files.extracts import Source
from millpond.pipelines.files.harvest import extracts

PRESS_HEADER = (
    "dt,sensorID,param_name,result_value,unit,lower_tolerance,upper_tolerance,result_state,"
    "workcycle_counter,locationID,category,cause_number,description,i_class,i_start,i_end,"
    "duration,order_type,order_number\n"
)


def source(content, format, name="a.csv", modified_us=0, **keys):
    data = content.encode() if isinstance(content, str) else content
    settings = FileFormat(format=format, asset="a", **{"timezone": "Europe/Berlin", **keys})
    return Source(name, settings, modified_us, lambda: nullcontext(io.BytesIO(data)))


def read_file(content, format, **keys):
    """Return a file's readings, stops, rejects and run as rows, with times as UTC text."""
    found = defaultdict(list)
    for extract in extracts(source(content, format, **keys)):
        found["run"] += [extract.run] if extract.run else []
        for part in ("readings", "stops", "rejects"):
            if columns := getattr(extract, part):
                arrays = {n: _plain(c) for n, c in columns.items() if isinstance(c, pa.Array)}
                found[part] += [columns | row for row in pa.table(arrays).to_pylist()]
    return found


def pick(rows, *names):
    return [tuple(row[name] for name in names) for row in rows]


def _plain(column):
    if not pa.types.is_timestamp(column.type):
        return column
    times = column.cast(pa.timestamp("us")).to_pylist()
    return pa.array([time and str(time) for time in times], pa.string())


def folder(path, format, asset="acme/press", **keys):
    """Return a `[[folders]]` section whose files count as complete at once."""
    keys = {"settle_seconds": 0, **keys}
    lines = "".join(f"{key} = {value}\n" for key, value in keys.items())
    return f'[[folders]]\npath = "{path}"\nformat = "{format}"\nasset = "{asset}"\n{lines}'


def drop(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path
