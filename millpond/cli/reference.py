"""Print the reference page of the commands, from their own help."""

import inspect
import re

import typer

from millpond.cli.main import COMMANDS, application


def _plain(text: str) -> str:
    return re.sub(r"([|*<])", r"\\\1", " ".join(text.split()))


print("# Commands\n\nA mistake in the input or the config ends with a message and exit status 2.")
print("`make docs` writes this page from each command's `--help`.\n\n| Command | Does |\n|---|---|")
for name, summary in COMMANDS.items():
    print(f"| [`{name}`](#{name}) | {summary} |")
for name in COMMANDS:
    command = typer.main.get_command(application(name))
    about, _, examples = inspect.cleandoc(command.help or "").partition("\b\n")
    examples = inspect.cleandoc(re.sub(r"^Examples?:", "", examples))
    print(f"\n## {name}\n\n{about.strip()}\n\n```text\n{examples}\n```\n")
    print("| Argument | Meaning |\n|---|---|")
    for parameter in command.params:
        if record := parameter.get_help_record(typer.Context(command)):
            print(f"| `{record[0].replace('|', '\\|')}` | {_plain(record[1])} |")
