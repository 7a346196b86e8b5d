"""`millpond init`."""

from importlib.resources import files

from millpond.cli.console import DEFAULT_CONFIG, ConfigOption
from millpond.core.errors import InputError


def command(config: ConfigOption = DEFAULT_CONFIG) -> None:
    """Write a commented config file to start from.

    \b
    Example: millpond init --config plant/millpond.toml
    """
    try:
        config.parent.mkdir(parents=True, exist_ok=True)
        with config.open("xb") as file:
            file.write(files("millpond.cli").joinpath("starter.toml").read_bytes())
    except OSError as error:
        raise InputError(
            f"Can't write {config}: {error.strerror}. Name another file with --config."
        ) from None
    print(f"Wrote {config}. Set your time zone in it, and uncomment the sources that you have.")
