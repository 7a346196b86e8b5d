"""Production cycles, their matrices, and each die's usual shot curve."""

import pyarrow as pa

from millpond.pipelines.tables.schema import BOOLEAN, DOUBLE, LONG, STRING, TIME, Column, Table

_CURVE = pa.list_(DOUBLE)
_PHASE = pa.struct([("name", STRING), ("start_time", TIME), ("end_time", TIME)])

_ASSET = Column("asset", STRING, "The machine")
_START = Column("start_time", TIME, "When the cycle began, on the machine's clock")
_END = Column("end_time", TIME, "When it ended; if that was not seen, the latest that it could")
_DIE = Column("die", STRING, "The die or tool in the machine; empty where none is known")
_COMPLETE = Column("complete", BOOLEAN, "Whether the whole cycle was seen")

CYCLES = Table(
    "silver.cycles",
    "One production cycle of one machine, with its features and the part that it made.",
    (
        _ASSET,
        _START,
        _END,
        Column("counter", LONG, "The machine's own number for the cycle"),
        _DIE,
        _COMPLETE,
        Column("problem", STRING, "Why the cycle is incomplete"),
        Column("part_aid", STRING, "The label of the part that it made, or of the first of them"),
        Column("part_uid", STRING, "That part in `silver.parts`"),
        Column("part_uids", pa.list_(STRING), "All its parts: a die may have several cavities"),
        Column("phases", pa.list_(_PHASE), "Its phases, in order of time"),
        Column("features", pa.map_(STRING, DOUBLE), "Its features, named `<phase>_<what>`"),
        Column("distance", DOUBLE, "Its shot's distance from the usual curve; about 1 is usual"),
    ),
    key=("asset", "start_time"),
    cluster=("asset", "start_time"),
    time="start_time",
)

CYCLE_MATRICES = Table(
    "silver.cycle_matrices",
    "A cycle as matrices: its shot curve (4 by N), and its signals on one time grid (M by N).",
    (
        _ASSET,
        _START,
        _END,
        _DIE,
        _COMPLETE,
        Column("shot_time", _CURVE, "Seconds since the shot's first sample; null with no shot"),
        Column("shot_path", _CURVE, "The plunger's position, in the machine's unit"),
        Column("shot_velocity", _CURVE, "The plunger's velocity, in the machine's unit"),
        Column("shot_pressure", _CURVE, "The pressure, in the machine's unit"),
        Column("signals", pa.list_(STRING), "The name of each row of `grid`"),
        Column("grid", pa.list_(_CURVE), "The value that held at N even steps from `start_time`"),
    ),
    key=("asset", "start_time"),
    cluster=("asset", "start_time"),
    time="start_time",
)

FINGERPRINTS = Table(
    "gold.fingerprints",
    "The usual shot curve of a machine and die, from its first complete cycles.",
    (
        _ASSET,
        _DIE,
        Column("channel", STRING, "`path`, `velocity` or `pressure`"),
        Column("cycles", LONG, "How many cycles it is made of"),
        Column("start_time", TIME, "When the first of them began"),
        Column("end_time", TIME, "When the last of them began"),
        Column("seconds", _CURVE, "Seconds since the shot's first sample"),
        Column("usual", _CURVE, "The median at each of those times"),
        Column("lower", _CURVE, "The band's lower edge: three robust standard deviations below"),
        Column("upper", _CURVE, "The band's upper edge"),
    ),
    key=("asset", "die", "channel"),
)

CYCLE_DRIFT = Table(
    "gold.cycle_drift",
    "How far each hour's median shot curve lies from the fingerprint.",
    (
        _ASSET,
        _DIE,
        Column("hour", TIME, "The start of the hour"),
        Column("cycles", LONG, "Complete cycles that began in it"),
        Column("drift", DOUBLE, "The median curve's distance; 1 is a usual shot's own scatter"),
        Column("channel", STRING, "The channel that lies furthest from its usual curve"),
        Column("outside_band", DOUBLE, "The share of that channel's curve outside the band"),
    ),
    key=("asset", "die", "hour"),
    time="hour",
)
