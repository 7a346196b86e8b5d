"""`millpond refine`."""

from collections import Counter
from typing import Annotated

import typer

from millpond.cli.console import DEFAULT_CONFIG, ConfigOption, progress
from millpond.cli.rounds import FollowOption, run_rounds


def command(
    config: ConfigOption = DEFAULT_CONFIG,
    follow: FollowOption = False,
    rebuild: Annotated[
        bool, typer.Option("--rebuild", help="Make silver and gold anew from all of bronze.")
    ] = False,
    forget_expired: Annotated[
        bool, typer.Option("--forget-expired", help="Rebuild though part of bronze has expired.")
    ] = False,
) -> None:
    """Turn what is new in bronze into silver and gold.

    \b
    Example: millpond refine --follow
    """
    from millpond.core.config import load
    from millpond.pipelines import followups
    from millpond.pipelines.refine import refine

    settings = load(config)

    def one_round() -> Counter[str]:
        nonlocal rebuild
        with progress("Refining") as say:
            counts = refine(settings, rebuild=rebuild, forget_expired=forget_expired, say=say)
        rebuild = False
        followups.run(settings)
        return counts

    run_rounds(one_round, follow=follow, verb="Refined:")
