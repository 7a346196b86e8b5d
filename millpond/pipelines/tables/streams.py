"""Messages, and the readings, gaps and rejects that they become."""

import pyarrow as pa

from millpond.pipelines.tables.schema import (
    BATCH,
    BINARY,
    DOUBLE,
    LONG,
    STRING,
    TIME,
    Column,
    Table,
)

MESSAGES = Table(
    "bronze.messages",
    "Every message as it arrived.",
    (
        Column("message_id", STRING, "The same for a message however often it is delivered"),
        Column("kind", STRING, "`message` for a topic's own payload, else the collector's kind"),
        Column("source", STRING, "The server, broker or folder that it came from"),
        Column("topic", STRING, "Its topic, as sent"),
        Column("payload", BINARY, "Its raw bytes"),
        Column("sampled_time", TIME, "The sender's own time for it, where that is plain to see"),
        Column("collected_time", TIME, "When the collector or Kafka took it; null for a file"),
        Column("received_time", TIME, "When it reached the lake"),
        Column("stream", STRING, "What `sequence` counts within: a spool or a Kafka partition"),
        Column("sequence", LONG, "The sender's number for it"),
        Column("arrival", LONG, "Its order of arrival within the batch"),
        Column("count", LONG, "Samples in it; null counts as one"),
        BATCH,
    ),
    key=("message_id",),
    cluster=("batch",),
    time="received_time",
    derived=False,
)

READINGS = Table(
    "silver.readings",
    "One value of one signal at one time.",
    (
        Column("asset", STRING, "The machine, as a path such as `acme/aachen/hpdc1`"),
        Column("tag", STRING, "The signal's name"),
        Column("time", TIME, "When the value held"),
        Column("number", DOUBLE, "The value if numeric, NaN and infinity included; true is 1"),
        Column("text", STRING, "A string, a structure as JSON, or an integer's exact digits"),
        Column("array", pa.list_(DOUBLE), "The value if it is an array of numbers"),
        Column("unit", STRING, "The engineering unit"),
        Column("status", LONG, "All 32 bits of the OPC UA status; 0 is good"),
        Column("origin", STRING, "`opcua`, `message`, or the format of the file"),
        Column("time_origin", STRING, "Whose clock `time` is: `source`, `server` or `received`"),
        Column("server_time", TIME, "The OPC UA server's own time stamp"),
        Column("subsystem", STRING, "The group that the tag is collected in"),
        Column("location", STRING, "A press file's location"),
        Column("sensor", STRING, "A press file's sensor"),
        Column("lower_tolerance", DOUBLE, "The lowest value in tolerance, in `unit`"),
        Column("upper_tolerance", DOUBLE, "The highest value in tolerance, in `unit`"),
        Column("result_state", STRING, "The machine's own verdict"),
        Column("workcycle_counter", LONG, "The work cycle, which counts rework"),
        Column("run_id", STRING, "The process run, in `silver.runs`"),
        Column("reading_id", LONG, "A hash that tells readings of one time apart"),
    ),
    key=("time", "reading_id"),
    cluster=("asset", "tag", "time"),
    time="time",
)

GAPS = Table(
    "silver.gaps",
    "Spans of time for which samples are known to be missing.",
    (
        Column("gap_id", STRING, "The message that recorded the gap"),
        Column("source", STRING, "The server, broker or topic"),
        Column("asset", STRING, "The machine, where the source is of one"),
        Column("tag", STRING, "The signal; null for all of the source's"),
        Column("start_time", TIME, "The last time before the gap that is known to be covered"),
        Column("end_time", TIME, "When samples came again"),
        Column("reason", STRING, "What happened"),
    ),
    key=("gap_id",),
    time="end_time",
)

REJECTS = Table(
    "silver.rejects",
    "Input that could not be used, and why. The same input is listed once.",
    (
        Column("reject_id", STRING, "A hash of the other columns but `time`"),
        Column("source", STRING, "The server, broker or folder that it came from"),
        Column("asset", STRING, "The machine, where known"),
        Column("topic", STRING, "A message's topic"),
        Column("file", STRING, "A file's name"),
        Column("line", LONG, "The line in that file, from 1"),
        Column("reason", STRING, "What is wrong with it"),
        Column("raw", STRING, "The message or line as text; bronze has the bytes"),
        Column("time", TIME, "When it reached the lake"),
    ),
    key=("reject_id",),
    time="time",
)
