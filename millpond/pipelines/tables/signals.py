"""The signal catalogue."""

import pyarrow as pa

from millpond.pipelines.tables.schema import DOUBLE, STRING, Column, Table

SIGNALS = Table(
    "silver.signals",
    "Every signal that has a reading, and what it means.",
    (
        Column("asset", STRING, "The machine, as a path such as `acme/aachen/hpdc1`"),
        Column("tag", STRING, "The signal's name in `silver.readings`"),
        Column("hierarchy", pa.list_(STRING), "The asset's path, from enterprise to machine"),
        Column("subsystem", STRING, "The part of the machine that it belongs to"),
        Column("quantity", STRING, "What it measures, such as `temperature`"),
        Column("unit", STRING, "The unit of its values"),
        Column("lower_limit", DOUBLE, "The lowest value expected, in `unit`"),
        Column("upper_limit", DOUBLE, "The highest value expected, in `unit`"),
        Column("concept", STRING, "The URI of what it means, the same on every machine"),
        Column("description", STRING, "What it is, in words"),
        Column("standard_unit", STRING, "The unit in which the concept or quantity is compared"),
        Column("scale", DOUBLE, "`number * scale + shift` is a reading in `standard_unit`"),
        Column("shift", DOUBLE, "See `scale`. Both are null where `unit` can't be converted"),
    ),
    key=("asset", "tag"),
)
