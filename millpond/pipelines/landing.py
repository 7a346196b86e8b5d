"""The landing folder, where a collector with no broker leaves its batches, into bronze."""

from millpond.core.spark import literal_path
from millpond.pipelines import bronze
from millpond.pipelines.lake import Lake

_BYTES_A_COMMIT = 2**30


def ingest(lake: Lake) -> int:
    """Load the files that are there, delete them once committed, and return their number."""
    folder = lake.config.landing_folder
    # Spark passes over names that start with a dot or an underscore.
    files = sorted(folder.glob("[!._]*.jsonl")) if folder else []
    if not files:
        return 0
    from pyspark.sql import functions as F

    reader = lake.spark.readStream.options(
        pathGlobFilter="*.jsonl",
        lineSep="\n",
        maxBytesPerTrigger=_BYTES_A_COMMIT,
        maxFileAge="36500d",  # By default Spark may pass over files a week older than the newest.
    )
    lines = reader.text(literal_path(f"file://{folder}")).where("trim(value) != ''")
    modified = F.col("_metadata.file_modification_time")
    records = lines.select(
        F.lit("batch").alias("kind"),
        F.lit("landing").alias("source"),
        F.lit("").alias("topic"),
        F.col("value").cast("binary").alias("payload"),
        modified.alias("collected_time"),
        F.unix_millis(modified).alias("arrival"),
    )
    bronze.drain(lake, records)
    for file in files:
        file.unlink()
    return len(files)
