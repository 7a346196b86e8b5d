"""`millpond maintain`."""

from dataclasses import astuple

from millpond.cli.console import DEFAULT_CONFIG, ConfigOption, print_table, progress


def command(config: ConfigOption = DEFAULT_CONFIG) -> None:
    """Compact, cluster and vacuum every table, and expire what `keep_days` in [lake] lets go.

    \b
    Example: millpond maintain --config plant/millpond.toml
    """
    from millpond.core.config import load
    from millpond.pipelines.upkeep import maintain

    settings = load(config)
    with progress("Starting") as say:
        done = maintain(settings, say=say)
    if done:
        print_table(["Table", "Files before", "Files after", "Rows expired"], map(astuple, done))
    else:
        print("The lake has no tables yet.")
