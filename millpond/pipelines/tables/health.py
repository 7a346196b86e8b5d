"""How well each source's data is arriving."""

from millpond.pipelines.tables.schema import DOUBLE, LONG, STRING, TIME, Column, Table

WINDOW_SECONDS = 10

PIPELINE_HEALTH = Table(
    "gold.pipeline_health",
    "Throughput, latency, order and losses by source and 10 s window of collection.",
    (
        Column("source", STRING, "The server, broker or folder"),
        Column("window_start", TIME, "The start of the window"),
        Column("messages", LONG, "Rows of bronze"),
        Column("samples", LONG, "Samples in them"),
        Column("samples_per_second", DOUBLE, "Samples over the window's length"),
        Column("latency_seconds", DOUBLE, "Mean time from the sender's stamp to the lake"),
        Column("latency_min", DOUBLE, "The least latency, in seconds"),
        Column("latency_max", DOUBLE, "The greatest latency, in seconds"),
        Column("latency_scaled", DOUBLE, "The mean from 0 (least) to 1: free of clock offset"),
        Column("order", DOUBLE, "Mean absolute step of sequence numbers on arrival; 1 in order"),
        Column("gaps", LONG, "Gaps that ended in the window"),
        Column("rejects", LONG, "Rejects"),
        Column("unknown", LONG, "Messages of a type that only bronze keeps"),
        Column("last_time", TIME, "When the window's last message was collected"),
    ),
    key=("source", "window_start"),
    cluster=("window_start",),
    time="window_start",
)
