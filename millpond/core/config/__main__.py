"""Print the reference page of the config file, from the sections' declarations."""

import json
from typing import Any, get_origin

from pydantic import BaseModel

from millpond.core.config import Config, models_in

_INTRODUCTION = """\
# The config file

`millpond init` writes a `millpond.toml` to start from. Every section is optional. A path is
relative to the file. An asset is a path such as `acme/aachen/hpdc1`.

`${NAME}` in any text is filled in from the environment. Each command checks the whole file, so keep
a secret from those who only query by giving them a file with just `[lake]`.

`make docs` writes this page from the sections' declarations."""
_KINDS = {"string": "text", "array": "list", "object": "table", "boolean": "true or false"}
_BOUNDS = {"minimum": "from", "exclusiveMinimum": "above", "maximum": "to"}


def _takes(schema: dict[str, Any]) -> str:
    """Say in words what a key's JSON schema allows."""
    if "anyOf" in schema:
        return " or ".join(_takes(one) for one in schema["anyOf"] if one.get("type") != "null")
    if "enum" in schema:
        return ", ".join(f'`"{choice}"`' for choice in schema["enum"])
    if "enum" in schema.get("items", ()):
        return f"list of {_takes(schema['items'])}"
    if schema.get("format") == "date-time":
        return "time with an offset"
    kind = schema.get("type", "object")
    bounds = (f" {word} {schema[key]:,}" for key, word in _BOUNDS.items() if key in schema)
    return f"{_KINDS.get(kind, kind)}{''.join(bounds)}"


def _print_table(model: type[BaseModel]) -> None:
    schema = model.model_json_schema()
    print(f"{schema['description']}\n\n| Key | Takes | Default | Meaning |\n|---|---|---|---|")
    needed = schema.get("required", ())
    for key, entry in sorted(schema["properties"].items(), key=lambda item: item[0] not in needed):
        default = entry.get("default")
        is_shown = default not in (None, "", []) and not isinstance(default, dict)
        shown = "needed" if key in needed else f"`{json.dumps(default)}`" * is_shown
        print(f"| `{key}` | {_takes(entry)} | {shown} | {entry['description']} |")


def _print_sections(parent: type[BaseModel], above: str) -> None:
    for name, field in parent.model_fields.items():
        for model in models_in(field.annotation):
            holder = get_origin(field.annotation)
            path = f"{above}{name}" + ".NAME" * (holder is dict)
            header = f"[[{path}]]" if holder in (tuple, list) else f"[{path}]"
            print(f"\n{'###' if above else '##'} `{header}`\n")
            _print_table(model)
            _print_sections(model, f"{path}.")


print(_INTRODUCTION)
_print_sections(Config, "")
