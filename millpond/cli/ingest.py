"""`millpond ingest`."""

from collections import Counter

from millpond.cli.console import DEFAULT_CONFIG, ConfigOption, progress
from millpond.cli.rounds import FollowOption, run_rounds


def command(config: ConfigOption = DEFAULT_CONFIG, follow: FollowOption = False) -> None:
    """Load all that is waiting in Kafka, the landing folder and watched folders into bronze.

    \b
    Example: millpond ingest --config plant/millpond.toml --follow
    """
    from millpond.core.config import load
    from millpond.pipelines.ingest import ingest

    settings = load(config)

    def one_round() -> Counter[str]:
        with progress("Loading") as say:
            return ingest(settings, follow=follow, say=say)

    run_rounds(one_round, follow=follow, verb="Loaded:")
