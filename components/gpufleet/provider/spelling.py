"""Rewrites a message from Python's spelling of the settings into that of YAML and TypeScript.

Only names that the schema has are rewritten, and never within a text that the program gave.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache

from pydantic.alias_generators import to_camel

from gpufleet.core.secret_texts import Secrets
from gpufleet.provider import schema
from gpufleet.provider.schema import Spec

_PULUMIS_OWN = "aliases depends_on retain_on_delete cluster_identifier upsert_existing_objects"
"""The resource options and the Kubernetes provider's settings that our messages mention."""
_CONSTANTS = {"True": "true", "False": "false", "None": "null"}
_TYPES = {"dict": "mapping", "str": "string", "int": "number", "float": "number"}
_TYPES |= {"bool": "boolean", "NoneType": "null", "tuple": "list", "dictionary": "mapping"}

_TRACEBACK = "Traceback (most recent call last)"

_CONSTANT = r"(?:True|False|None)\b"
_TOKEN = re.compile(
    rf"""
      (?P<command> `(?:kubectl|helm|aws|gcloud|az|talosctl|ibmcloud)\ [^`]*` )
    | (?<=Did\ you\ mean\ ) '(?P<suggestion>\w+)'
    | (?:(?<=\{{)|(?<=,\ )) '(?P<field>\w+)' (?=:\ )
    | (?P<options> (?:(?<=\ in\ )|(?<=\]\ ))opts\b )
    | (?P<text> (?<!\w)'[^'\n]*' | "[^"\n]*" )
    | (?P<constant> (?:(?<=\[)|(?<=[,:]\ )){_CONSTANT}(?=[,\]}}]) | \b{_CONSTANT}(?=\ is\ not\ ) )
    | (?P<type_lead> \b(?:This|A|of\ type|read\ as\ the|a\ valid)\ )(?P<type>{"|".join(_TYPES)})\b
    | (?<![\w./=$@-]) (?P<path> [a-z]\w*(?:\.[\w-]+)* ) (?![\w/-])
      (?: =(?P<value> {_CONSTANT} | (?=[\[{{"']) | \d+(?=`) ) | (?P<is_label> =) )?
    """,
    re.VERBOSE,
)


class Spelling:
    def __init__(self, secrets: Secrets | None = None) -> None:
        self.secrets = secrets or Secrets()
        self._given: set[str] = set()

    def remember(self, text: object) -> None:
        """Notes a value, a key or a name that the program gave, so that it is quoted as it is."""
        if isinstance(text, str) and "\n" not in text:  # No message quotes a script or a file.
            self._given |= {word for word in re.findall(r"\w+", text) if "_" in word}

    def of(self, message: str) -> str:
        """Returns the message as the user should read it. A traceback stays in Python."""
        hidden = self.secrets.hidden_in(message)  # A secret is found only as it was given.
        return hidden if _TRACEBACK in hidden else _TOKEN.sub(self._respelled, hidden)

    def _respelled(self, match: re.Match[str]) -> str:
        if name := match["suggestion"] or match["field"]:
            is_setting = name in _settings() and (match["suggestion"] or name not in self._given)
            return repr(to_camel(name)) if is_setting else match[0]
        if match["options"]:
            return "options"
        if match["constant"]:
            return _CONSTANTS[match[0]]
        if match["type"]:
            return match["type_lead"] + _TYPES[match["type"]]
        if not match["path"] or match["is_label"]:
            return match[0]
        first, *rest = match["path"].split(".")
        if first not in _settings() or (first in self._given and not _is_surely_a_setting(match)):
            return match[0]
        path = ".".join([to_camel(first), *_respelled_path(rest, _settings()[first])])
        value = match["value"]
        return path if value is None else f"{path}: {_CONSTANTS.get(value, value)}"


def _is_surely_a_setting(match: re.Match[str]) -> bool:
    """Whether a name is in backticks, is given a value, or is the key after a rule's name."""
    return match["value"] is not None or match.string.endswith(("`", "] "), 0, match.start())


def _respelled_path(parts: list[str], types: Sequence[Spec]) -> list[str]:
    """Follows a dotted path through the schema. A key of the user's own stays as it is."""
    if not parts:
        return []
    part, *rest = parts
    # Some paths leave out the number of a list's item.
    choices = [it for spec in types for it in (spec, schema.item_of(spec))]
    named = (schema.properties_of(it).get(to_camel(part)) for it in choices)
    if below := [*filter(None, named)]:
        return [to_camel(part), *_respelled_path(rest, below)]
    members = [it for spec in types for it in (schema.value_of(spec), schema.item_of(spec))]
    return [part, *_respelled_path(rest, members)]


@cache
def _settings() -> Mapping[str, list[Spec]]:
    """Returns the types that each argument, field and output has, by its name in Python."""
    package, found = schema.package(), defaultdict[str, list[Spec]](list)
    for owner in (*package["resources"].values(), *package["types"].values()):
        for section in ("inputProperties", "properties"):
            for name, spec in owner.get(section, {}).items():
                found[schema.python_name(name)].append(spec)
    return {name: [] for name in _PULUMIS_OWN.split()} | found
