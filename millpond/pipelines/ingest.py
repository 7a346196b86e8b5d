"""Everything that is waiting, into bronze."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING

from millpond.core import jars
from millpond.core.config import Config
from millpond.core.errors import SetupError
from millpond.pipelines import kafka, landing
from millpond.pipelines.lake import Lake
from millpond.pipelines.leases import lease

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


def ingest(
    config: Config,
    spark: SparkSession | None = None,
    *,
    follow: bool = False,
    say: Callable[[str], None] = lambda _: None,
) -> Counter[str]:
    """Load the landing folder, watched folders and Kafka, and return counts of what was new.

    With `follow` this is one round of many: it doesn't wait for files to settle, and a broker
    that is out of reach is left for the next round.
    """
    lake = Lake(config.lake, spark)
    if config.kafka:
        lake.packages.append(jars.KAFKA)
    with lease(lake.storage, "ingest"):
        say("Loading the landing folder")
        counts = Counter({"landing files": landing.ingest(lake)})
        if config.folders:
            from millpond.pipelines import files

            say("Loading watched folders")
            counts.update(files.ingest(config, lake, follow))
        if config.kafka:
            say("Loading Kafka")
            try:
                counts.update(kafka.ingest(config.kafka, lake))
            except SetupError as error:
                if not follow:
                    raise
                logging.getLogger(__name__).warning("%s Trying again.", error)
    return counts
