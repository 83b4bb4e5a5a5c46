"""Reads gpufleet.yaml, which says which pools and waivers apply to which paths of a repository."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pathspec import GitIgnoreSpec

from gpufleet.core import kinds
from gpufleet.core.findings import Problems
from gpufleet.core.helm_yaml import Located, Place, repeats_in
from gpufleet.core.inputs.files import STDIN, Files, Unreadable, folder_of, identity, is_folder
from gpufleet.core.inputs.pool_facts import Assignment, CheckedPool, StatedPool, read_pool
from gpufleet.core.inputs.release import Release
from gpufleet.core.rules.waivers import mistakes_in_waivers
from gpufleet.core.text import not_among
from gpufleet.core.values import as_text
from gpufleet.core.versions import minor_of

_TOP_KEYS = ("pools", "paths", "waive", "ignore")
_PATH_KEYS = ("match", "variants", "pools", "waive", "chart_version")
_POOL_KEYS = StatedPool._fields
_MOST_WILDCARDS = 8


class BadConfig(Exception):
    """The config file has mistakes. Each argument describes one."""


class PathEntry(NamedTuple):
    match: GitIgnoreSpec
    variants: Sequence[str]
    pools: Sequence[str]
    waive: Sequence[str]
    chart_version: str | None


@dataclass(frozen=True)
class Config:
    file: str
    pools: Mapping[str, CheckedPool]
    paths: Sequence[PathEntry]
    waive: Sequence[str]
    ignore: GitIgnoreSpec

    def is_ignored(self, path: str) -> bool:
        relative = self._relative(path) + ("/" if is_folder(path) else "")
        return identity(path) == identity(self.file) or self.ignore.match_file(relative)

    def assignment(self, release: Release) -> Assignment:
        """Chooses a Helm release's pools, waivers and chart version. An overlay's pools win."""
        entries: list[PathEntry] = []
        own = (release.place.file, *reversed(release.sources))
        for file in dict.fromkeys((*release.via, *own)):
            has_pools = any(entry.pools for entry in entries)
            entries += (e for e in self._matching(file, release) if not (has_pools and e.pools))
        names = dict.fromkeys(name for entry in entries for name in entry.pools)
        if not any(entry.pools for entry in self.paths):
            names = dict.fromkeys(self.pools)
        return Assignment(
            [self.pools[name] for name in names],
            [*self.waive, *(waiver for entry in entries for waiver in entry.waive)],
            next((entry.chart_version for entry in entries if entry.chart_version), None),
        )

    def _matching(self, file: str, release: Release) -> Iterator[PathEntry]:
        relative, variants = self._relative(file), (release.variant or "").split(", ")
        for entry in self.paths if file != STDIN else ():
            is_meant = not entry.variants or any(name in variants for name in entry.variants)
            if is_meant and entry.match.match_file(relative):
                yield entry

    def _relative(self, path: str) -> str:
        return os.path.relpath(path, folder_of(self.file))


def read_config(file: str, files: Files) -> Config:
    """Reads and validates the file. Raises BadConfig."""
    files.allow(file)
    try:
        parsed = files.parsed(file)
    except Unreadable as fault:
        raise BadConfig(str(fault)) from None
    if parsed.template_fault or len(parsed.documents) > 1:
        raise BadConfig(str(parsed.template_fault or f"{file} must hold a single document."))
    reader, document = _Reader(), next(iter(parsed.documents), None)
    top = reader.section(document, Place(file), "the file", _TOP_KEYS)
    for path, place in repeats_in(top):
        reader.add(place, f"{'.'.join(path)} is written twice.")
    stated = reader.section(top.get("pools"), top.places.get("pools", top.start), "pools")
    pools = {name: reader.pool(stated, name) for name in stated}
    paths = [reader.path(entry, top, pools) for entry in reader.items(top, "paths")]
    config = Config(file, pools, paths, reader.waivers(top, pools), reader.patterns(top, "ignore"))
    if reader.mistakes:
        raise BadConfig(*reader.mistakes)
    return config


@dataclass
class _Reader:
    """Reads the parts of the config file, and collects every mistake instead of stopping."""

    mistakes: list[str] = field(default_factory=list)

    def add(self, place: Place, *sentences: str) -> None:
        self.mistakes.append(f"{place}: {' '.join(sentences)}")

    def section(self, value: Any, place: Place, what: str, keys: Sequence[str] = ()) -> Located:
        if not isinstance(value, Located):
            if value is not None:
                self.add(place, f"{what} must be a mapping.")
            return Located(place)
        for key in (key for key in value if keys and key not in keys):
            self.add(value.places[key], *not_among(key, f"a key of {what}", keys))
        return value

    def items(self, holder: Located, key: str) -> list[Any]:
        """Returns the list under a key. A single item counts as a list of one."""
        value = holder.get(key)
        return value if isinstance(value, list) else [] if value is None else [value]

    def text(self, value: Any, place: Place, key: str) -> str:
        if not isinstance(value, str):
            self.add(place, f"{key} must be text. Put a number such as 1.30 in quotes.")
        return value if isinstance(value, str) else ""

    def texts(self, holder: Located, key: str) -> list[str]:
        texts = (self.text(item, holder.places[key], key) for item in self.items(holder, key))
        return [text for text in texts if text]

    def patterns(self, holder: Located, key: str) -> GitIgnoreSpec:
        lines = [
            text.removeprefix(".") if text.startswith("./") else text
            for text in self.texts(holder, key)
        ]
        try:
            if any(line.replace("**", "*").count("*") > _MOST_WILDCARDS for line in lines):
                raise ValueError(f"it has more than {_MOST_WILDCARDS} wildcards")
            return GitIgnoreSpec.from_lines("*" if line in (".", "/") else line for line in lines)
        except (ValueError, re.error) as error:
            self.add(holder.places[key], f"A pattern in {key} cannot be used: {error}.")
            return GitIgnoreSpec.from_lines([])

    def waivers(self, holder: Located, pools: Mapping[str, Any]) -> list[str]:
        waivers = self.texts(holder, "waive")
        for mistake in mistakes_in_waivers(waivers, [kinds.CHECK], pools):
            self.add(holder.places["waive"], mistake.message, mistake.fix)
        return waivers

    def pool(self, pools: Located, name: str) -> CheckedPool:
        stated = self.section(pools[name], pools.places[name], f"the pool {name}", _POOL_KEYS)
        facts: dict[str, Any] = {"platform": ""}
        for key, value in ((k, v) for k, v in stated.items() if k in _POOL_KEYS and v is not None):
            if key == "labels" and isinstance(value, Mapping):
                facts[key] = [f"{label}={as_text(text)}" for label, text in value.items()]
            elif key in ("labels", "taints"):
                facts[key] = self.texts(stated, key)
            elif key != "secure_boot":
                facts[key] = self.text(value, stated.places[key], key)
            elif isinstance(value, bool):
                facts[key] = value
            else:
                self.add(stated.places[key], f"{key} must be true or false.")
        pool = read_pool(StatedPool(**facts), problems := Problems(name), name)
        for found in problems.findings:
            place = stated.places.get(found.key, pools.places[name])
            self.add(place, f"{name}.{found.key}:", found.message, found.fix)
        return pool

    def path(self, written: Any, top: Located, pools: Mapping[str, Any]) -> PathEntry:
        entry = self.section(written, top.places["paths"], "an entry of paths", _PATH_KEYS)
        if not entry.get("match"):
            self.add(entry.start, "An entry of paths needs a match, such as clusters/prod/.")
        names, version = self.texts(entry, "pools"), entry.get("chart_version")
        for name in (name for name in names if name not in pools):
            self.add(entry.places["pools"], *not_among(name, "a pool in this file", pools))
        if version is not None and not (isinstance(version, str) and minor_of(version)):
            self.add(entry.places["chart_version"], "Write chart_version as v26.7.0.")
        match, variants = self.patterns(entry, "match"), self.texts(entry, "variants")
        return PathEntry(match, variants, names, self.waivers(entry, pools), version)
