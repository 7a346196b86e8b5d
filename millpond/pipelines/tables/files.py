"""Plant files, and the interruptions, runs and images that they become."""

from millpond.pipelines.tables.schema import (
    BATCH,
    BINARY,
    BOOLEAN,
    DOUBLE,
    LONG,
    STRING,
    TIME,
    Column,
    Table,
)

_FILE_ID = Column("file_id", STRING, "One version of one file, in `bronze.files`")
_SOURCE = Column("source", STRING, "The watched folder")
_NAME = Column("name", STRING, "The file's path from that folder")
_FORMAT = Column("format", STRING, "`press`, `run`, `wide`, `long`, `messages` or `images`")
_ASSET = Column("asset", STRING, "The machine")
_SHA256 = Column("sha256", STRING, "The hash of the file's bytes")
_VERSION = Column("version", LONG, "Counts the contents that have come under this name, from 1")
_MODIFIED = Column("modified_time", TIME, "When the file was last saved, as its folder had it")

FILES = Table(
    "bronze.files",
    "Each version of each file from a watched folder, with its original bytes.",
    (
        *(_FILE_ID, _SOURCE, _NAME, _VERSION, _FORMAT, _ASSET, _SHA256),
        Column("size", LONG, "Its bytes"),
        _MODIFIED,
        Column("received_time", TIME, "When it reached the lake"),
        Column("settings", STRING, "The folder's config then, as JSON; used once that is gone"),
        Column("bad_lines", LONG, "For a `messages` file, the lines that are not in bronze"),
        Column("location", STRING, "A large file or an image, as a path from the lake's root"),
        Column("content", BINARY, "The bytes of a file that has no `location`"),
        BATCH,
    ),
    key=("file_id",),
    cluster=("batch",),
    derived=False,
)

FILE_SUMMARIES = Table(
    "silver.files",
    "What each press, run, wide or long file held.",
    (
        *(_FILE_ID, _SOURCE, _NAME, _VERSION, _FORMAT, _ASSET, _MODIFIED),
        Column("readings", LONG, "Its good readings, before overlaps and corrections"),
        Column("rejects", LONG, "Its rows in `silver.rejects`"),
        Column("start_time", TIME, "The time of its earliest good row"),
        Column("end_time", TIME, "The time of its latest good row"),
        Column("first_interruption", TIME, "The earliest start of an interruption in it"),
        Column("last_interruption", TIME, "The latest start of an interruption in it"),
        Column("interrupted_until", TIME, "The latest end of one"),
        Column("run_id", STRING, "The run that it holds"),
    ),
    key=("file_id",),
)

INTERRUPTIONS = Table(
    "silver.interruptions",
    "One stop of one machine, with its maintenance order.",
    (
        Column("interruption_id", STRING, "A hash of asset, location, start, category and cause"),
        _ASSET,
        Column("location", STRING, "The file's `locationID`"),
        Column("category", STRING, "The kind of cause"),
        Column("cause_number", STRING, "The cause's code"),
        Column("description", STRING, "The cause in words"),
        Column("planned", BOOLEAN, "Whether it was planned; null where the file does not say"),
        Column("start_time", TIME, "When it began; for an order with no stop, its first row"),
        Column("end_time", TIME, "When it ended; null until a file says so"),
        Column("duration_seconds", DOUBLE, "From start to end"),
        Column("order_type", STRING, "The maintenance order's type, such as PM01"),
        Column("order_number", STRING, "Its number; several are joined by `, `"),
    ),
    key=("interruption_id",),
    time="start_time",
)

RUNS = Table(
    "silver.runs",
    "One run of a process, such as a weld. Its readings carry its `run_id`.",
    (
        Column("run_id", STRING, "The machine's name for the run"),
        _ASSET,
        Column("process", STRING, "The type of process, such as CMT"),
        Column("start_time", TIME, "When it began"),
        Column("end_time", TIME, "When it stopped; null if it is not finished"),
        Column("finished", BOOLEAN, "False if its file never got an `end` line"),
        Column("samples", LONG, "Its good lines"),
        Column("sha256", STRING, "The hash of its file, which a correction changes"),
        Column("report", STRING, "A finished run's report, as a path from the lake's root"),
    ),
    key=("asset", "run_id", "start_time"),
    time="start_time",
)

IMAGES = Table(
    "silver.images",
    "A picture or a video clip, with the cycle and part that it shows.",
    (
        Column("image_id", STRING, "Its `file_id` in `bronze.files`"),
        _SOURCE,
        _NAME,
        _ASSET,
        Column("camera", STRING, "The watched folder, with the camera's subfolder if it has one"),
        Column("kind", STRING, "`image` or `video`"),
        Column("time", TIME, "When it was taken"),
        Column("time_origin", STRING, "Where `time` is from: `name`, `exif` or `modified`"),
        _SHA256,
        Column("location", STRING, "The original, as a path from the lake's root"),
        Column("width", LONG, "In pixels"),
        Column("height", LONG, "In pixels"),
        Column("cycle_start_time", TIME, "With `asset`, its row of `silver.cycles`"),
        Column("part_uid", STRING, "Its part, in `silver.parts`"),
        Column("part_aid", STRING, "That part's label"),
        Column("score", DOUBLE, "How far its oddest spot is from the camera's usual picture, in σ"),
        Column("sketch", BINARY, "The grey levels, 64 by 64, that the score comes from"),
    ),
    key=("image_id",),
    cluster=("asset", "time"),
    time="time",
)
