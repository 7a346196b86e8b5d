"""Parts, what went into them, what was measured on them, and their visits to stations."""

import pyarrow as pa

from millpond.pipelines.tables.schema import (
    BOOLEAN,
    DATE,
    DOUBLE,
    LONG,
    STRING,
    TIME,
    Column,
    Table,
)

_UID = Column("uid", STRING, "One state of a part, in `silver.parts`; sorts by begin time")
_AID = Column("aid", STRING, "The label on the part; null where a contextualiser saw none")
_ASSET = Column("asset", STRING, "The station's machine, as `customer/location/asset`")
_PRODUCT = Column("product", STRING, "The type of product")
_PART_ID = Column(
    "part_id", STRING, "The physical part across stations: its label, or `label#uid` if reused"
)
_ORIGIN = Column("origin", STRING, "`message`, or `rule` for a contextualiser")
_NUMBER = Column("number", DOUBLE, "The value if numeric; true is 1")
_TEXT = Column("text", STRING, "A string, a structure as JSON, or a long integer's exact digits")
_PARENT_AID = Column("parent_aid", STRING, "The label of what went in")
_PARENT_UID = Column("parent_uid", STRING, "The state that went in")
_PARENT_PART_ID = Column("parent_part_id", STRING, "The parent's `part_id`")
_LOT_OF = Column("lot_of", STRING, "For a parent from storage, its product, or empty; else null")
_BEGIN_TIME = Column("begin_time", TIME, "When the state that it belongs to began")
_LAST_TIME = Column("last_time", TIME, "No state that begins after this can become the parent")
_MESSAGE_TIME = Column("time", TIME, "The message's time stamp")
_ROW_ID = Column("row_id", LONG, "A hash that tells rows of one time apart")

PARTS = Table(
    "silver.parts",
    "One state of a part: a label at one asset from one begin time.",
    (
        Column("uid", STRING, "The begin time in 11 hex digits, then a hash of the state's key"),
        _AID,
        _ASSET,
        _PRODUCT,
        Column("begin_time", TIME, "When the asset began work on it"),
        Column("end_time", TIME, "When the work ended; null if that was not sent"),
        Column("is_scrap", BOOLEAN, "Whether it was made as scrap, or scrapped later"),
        Column("made_as_scrap", BOOLEAN, "Whether its own `uniqueProduct` message said scrap"),
        _PART_ID,
        Column("first_use", BOOLEAN, "Whether this is the label's first state at this asset"),
        Column("next_time", TIME, "When the label's next state at this asset began"),
        _ORIGIN,
    ),
    key=("uid",),
    cluster=("aid",),
    time="begin_time",
)

PART_LINKS = Table(
    "silver.part_links",
    "A parent that went into a child. The child is the later state, or the assembly.",
    (
        Column("child_uid", STRING, "The state that was being made"),
        _PARENT_UID,
        Column("child_aid", STRING, "The child's label"),
        _PARENT_AID,
        Column("asset", STRING, "The child's asset"),
        _MESSAGE_TIME,
        _BEGIN_TIME,
        _LAST_TIME,
        _PARENT_PART_ID,
        _LOT_OF,
        _ORIGIN,
    ),
    key=("child_uid", "parent_uid"),
    cluster=("child_uid",),
    time="time",
)

PART_TAGS = Table(
    "silver.part_tags",
    "A value measured or noted on one state of a part.",
    (
        _UID,
        Column("name", STRING, "What was measured"),
        _MESSAGE_TIME,
        _NUMBER,
        _TEXT,
        _AID,
        _ASSET,
        _BEGIN_TIME,
        _ORIGIN,
        _ROW_ID,
    ),
    key=("uid", "row_id"),
    cluster=("uid",),
    time="time",
)

PART_EVENTS = Table(
    "silver.part_events",
    "Scrap messages, and links sent again at another time, with the state that each belongs to.",
    (
        Column("kind", STRING, "`scrap`, `scrap_uid` or `link`"),
        _UID,
        _AID,
        _ASSET,
        _MESSAGE_TIME,
        _BEGIN_TIME,
        _LAST_TIME,
        _PARENT_AID,
        _PARENT_UID,
        _ORIGIN,
        _ROW_ID,
    ),
    key=("uid", "row_id"),
    cluster=("uid",),
    time="time",
)

PENDING = Table(
    "silver.pending",
    "Messages that wait for a part. Each leaves when its part arrives.",
    (
        Column("kind", STRING, "`tag`, `link`, `scrap` or `scrap_uid`"),
        Column("reason", STRING, "What it waits for"),
        _ASSET,
        _AID,
        Column("uid", STRING, "The state, where that is known"),
        _BEGIN_TIME,
        _MESSAGE_TIME,
        Column("name", STRING, "A tag's name"),
        _NUMBER,
        _TEXT,
        _PARENT_AID,
        _ORIGIN,
        _ROW_ID,
    ),
    key=("row_id",),
    time="time",
)

RESTARTS = Table(
    "silver.restarts",
    "A contextualiser's first step came again before its container was full.",
    (
        Column("uid", STRING, "The part that was emitted with nulls"),
        _AID,
        _ASSET,
        _BEGIN_TIME,
        Column("time", TIME, "When the first step came again"),
        Column("missing", STRING, "The steps that never came, joined by `, `"),
        _ORIGIN,
    ),
    key=("uid",),
    time="time",
)

VISITS = Table(
    "silver.visits",
    "A part at a station, with all that was recorded there: the input of root cause analysis.",
    (
        _PART_ID,
        Column("station", STRING, "The step of the process; `storage_<product>` for storage"),
        Column("time", TIME, "When the visit began"),
        Column("end_time", TIME, "When it ended"),
        Column("machine", STRING, "The asset that did the work"),
        _PRODUCT,
        Column("numbers", pa.map_(STRING, DOUBLE), "Numeric tags and cycle features"),
        Column("labels", pa.map_(STRING, STRING), "Text tags, `is_scrap`, `tool`, `<product>_lot`"),
        Column("parents", pa.list_(STRING), "The `part_id` of each other part or lot that went in"),
        _UID,
        _AID,
        _ASSET,
    ),
    key=("uid",),
    cluster=("station", "time"),
    time="time",
)

STATION_COUNTS = Table(
    "gold.station_counts",
    "Good and scrapped visits by station and day.",
    (
        Column("day", DATE, "The day on which the visits began, in the lake's time zone"),
        Column("station", STRING, "The step of the process"),
        _ASSET,
        Column("good", LONG, "Visits that were not scrapped"),
        Column("scrap", LONG, "Visits that were"),
        Column("total", LONG, "All visits: the denominator of the yield"),
    ),
    key=("day", "asset"),
)
