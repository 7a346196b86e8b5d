"""`millpond collect`."""

import logging
import sys

from millpond.cli.console import DEFAULT_CONFIG, ConfigOption, progress


def command(config: ConfigOption = DEFAULT_CONFIG) -> None:
    """Collect OPC UA and MQTT into Kafka or, with no [kafka], the lake's landing folder.

    Runs until SIGTERM or Ctrl-C, then drains the spool if it can.

    \b
    Example:
      millpond collect --config millpond.toml
    """
    from millpond.core.config import load

    settings = load(config)

    from millpond.ingestion.collector import collect

    over_the_spinner = "\r\x1b[K" if sys.stderr.isatty() else ""
    logging.basicConfig(format=f"{over_the_spinner}%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("millpond").setLevel(logging.INFO)
    with progress("Connecting") as report:
        collect(settings, report)
