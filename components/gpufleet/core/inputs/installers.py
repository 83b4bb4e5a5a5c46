"""Finds the installers that `check` cannot read, such as scripts, and what they seem to state.

It only matches text, whatever the language. So nothing found here is ever taken as certain.
"""

import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple

from gpufleet.core.chart.lines import CHART_NAME
from gpufleet.core.helm_yaml import Place
from gpufleet.core.inputs import mentions
from gpufleet.core.inputs.recognition import names_other_vendor
from gpufleet.core.inputs.version_ranges import newest_in

# These patterns are compiled on first use, since most runs need none of them.
# The chart's versions are a year, a month and a number, unlike those of drivers and operands.
VERSION = (
    r"(?:(?<![\w.])|(?<=certified\.))v?[23]\d\.(?:1[0-2]|[1-9])(?:\.(?:\d{1,2}|[x*]))?(?!\w|\.\w)"
)
# Until 2022 they ran up to 1.11. Much else has such versions, so those need more evidence.
ANY_VERSION = rf"{VERSION}|(?<![\w.])v?1\.(?:1[01]|\d)\.\d(?![\w.-])"
_NAME = rf"{CHART_NAME}(?:-v?[\d.]+tgz|(?![\w-]|\.\w|/\w))"
_HELM_COMMAND = r"\bhelm\w?[)}]?[\"',\s]{1,9}(?:\S+[ \t]+){0,4}?(?:upgrade|install)\b"
_CHART = (
    r"(?i)(?<![./-])chart(?:_?(?:ref|name|path|url))?[\"']?[ \t]*[:?]?[:=][ \t]*"
    r"(?:[\w.]{1,30}\(|\"?\$\{\w{1,80}:-)?[\"']?"
    rf"(?:[\w./:-]{{0,200}}/)?{_NAME}"
    rf"|\bcharts/{_NAME}(?=[\"'])|/{CHART_NAME}-v[\d.]+tgz"
    rf"|\bsource\s*=\s*\"(?!\.)[^\"\n]{{0,300}}{CHART_NAME}"
)
_IN_NVIDIAS_REPOSITORY = rf"(?<![\w./])nvidia/{_NAME}(?![:@])"
_CHART_IN_A_COMMAND = rf"/{_NAME}|--repo\b.*{_NAME}|{_NAME}.*--repo\b"
_ANY_CHART = r"(?<![\w./])chart[ \t]*[:=][ \t]*[\"']?(?:\{\{|\$\{|each\.|var\.|local\.)"
_WHOLE_NAME = (
    rf"[:=(,/][ \t]*[\"']?{_NAME}(?![:@])|(?m:^[ \t]*[\"']?{_NAME}[\"']?[ \t]*[:=][ \t]*\{{?$)"
)
_NAMESPACE = r"(?i)(?:namespace\w*[\"']?\s*[:=]?|(?<!\S)-n)\s*[\"']?[\w-]+"
_START = rf"(?i){_HELM_COMMAND}|gpu.?operator|{_ANY_CHART}"
_VERSION_KEY = r"(?i)version|revision|release|channel|csv|(?<![a-z])ver\b"
_VERSION_SETTING = r"(?i)(?:--version[ =]|(?:version|revision)\w*[\"']?[ \t]*[:=?]+)(.*)"
_NEXT_SETTING = r"\n|;|\s(?=--?[a-z])|,(?=\s*[\"']?\w+[\"']?\s*[:=])"
_TERRAFORM_DEFAULT = r'(variable "\w+") \{[^{}]{0,1000}?\bdefault\b'
_VALUES_OPTION = r"""(?<![^\s"'])(?:-f|--values)(?:=|["']?,?\s+)(\S+)"""
_MORE_OPTIONS = r"\$[@*]|\[@\]|\$[({]?\w*(?:ARGS|FLAGS|OPTS|VALUES)"
_MOST_LINES = 30
_MOST_STATEMENTS = 200


class Statement(NamedTuple):
    """A command or a block of code that may install the chart, or say which version is wanted."""

    place: Place
    text: str
    is_command: bool
    names_the_chart: bool

    @property
    def installs(self) -> bool:
        return self.is_command or self.names_the_chart

    @property
    def paths(self) -> list[str]:
        return list(mentions.paths_in(self.text, self.place.file))

    @property
    def values_files(self) -> list[str]:
        """What a command passes with `-f`, in order. A `*` takes the place of each variable."""
        parts = re.split(r"&&|\s\|\|?\s|;\s", self.text) if self.is_command else []
        commands = [it for it in parts if re.search(f"(?i){_HELM_COMMAND}", it)]
        ours = (it for it in commands if re.search(_CHART_IN_A_COMMAND, it))
        command = next(ours, "".join(commands[:1]))
        lists = re.findall(_VALUES_OPTION, mentions.without_variables(command))
        words = [
            word for it in lists for word in re.sub(r"""["'\]);]""", "", it).split(",") if word
        ]
        has_more = re.search(_MORE_OPTIONS, re.sub(_VALUES_OPTION, "", command))
        return [*words, "*"] if words and has_more else words

    @property
    def has_unknown_files(self) -> bool:
        """Whether it may pass more values files than its `paths`."""
        options = re.findall(r"(?<!\S)(?:-f|--values)[ =]", self.text)
        names = [w for w in mentions.words_in(self.text) if re.search(r"\.(ya?ml|json)$", w)]
        is_open = re.search(_MORE_OPTIONS, self.text)
        is_lost = not all(mentions.path_meant(name, self.place.file) for name in names)
        return bool(is_open or is_lost or len(options) > len(names))

    @property
    def version(self) -> str | None:
        """The version that is written in it. Beside other software's, it is the operator's own."""
        found = [it for it in definitions_in(self.text) if re.search(_VERSION_KEY, it[0])]
        own = [version for key, version in found if re.search("(?i)gpu.?operator", key)]
        own += re.findall(rf"{CHART_NAME}-(v[\d.]+\d)", self.text)
        others = (version for key, version in found if not re.search("(?i)operator|nfd", key))
        settings = self._version_settings if self.names_the_chart or self.is_command else []
        ranges = filter(newest_in, settings)
        old = (
            at[0] for it in settings if self.names_the_chart and (at := re.match(ANY_VERSION, it))
        )
        return next(chain(own, ranges, others, old), None)

    @property
    def version_expression(self) -> str:
        """The variables that give its version. Empty if it has a literal one, or none."""
        settings = (it for it in self._version_settings if not newest_in(it))
        return " ".join(it for it in settings if not re.match(r"v?\d", it)).strip()

    @property
    def _version_settings(self) -> list[str]:
        text = re.sub(r"--set\S*[ =]\S+|(?i:api_?version).*", "", self.text)
        settings = (re.split(_NEXT_SETTING, it[1])[0] for it in re.finditer(_VERSION_SETTING, text))
        return [it.strip(" \t\"',") for it in settings]


def definitions_in(text: str, version: str = VERSION) -> list[tuple[str, str]]:
    """Lists whatever looks like a version of the chart, each after the words that lead up to it."""
    text = re.sub(_TERRAFORM_DEFAULT, r"\1", text)
    return [
        (re.split(_NEXT_SETTING, text[max(it.start() - 200, 0) : it.start()])[-1], it[0])
        for it in islice(re.finditer(version, text), 1000)
    ]


def may_have_statements(text: str) -> bool:
    text = text.lower()
    has_command = "helm" in text and re.search(_HELM_COMMAND, text)
    return bool(has_command) or any(f"gpu{joint}operator" in text for joint in ("-", "_", ""))


def statements_in(file: str, text: str) -> Iterator[Statement]:
    lines = [line[:2000] for line in mentions.without_comments(text).splitlines()]
    has_name = re.search(rf"(?<![\w-]){_NAME}", re.sub(_NAMESPACE, "", text))
    starts = (number for number, line in enumerate(lines) if re.search(_START, line))
    seen: set[range] = set()
    for number in islice(starts, _MOST_STATEMENTS):
        line, is_command = lines[number], bool(re.search(f"(?i){_HELM_COMMAND}", lines[number]))
        if any(number in span for span in seen):
            continue
        span = _command_at(lines, number) if is_command else _block_at(lines, number)
        whole = "\n".join(lines[span.start : span.stop])
        if is_command:
            seen.add(span)
            line = whole = whole.replace("\\\n", " ").replace("\n", " ")
        own = re.sub(_NAMESPACE, "", line[:5000])
        is_named = bool(
            _names_the_chart(line, whole)
            or (has_name and re.search(_ANY_CHART, line))
            or (is_command and re.search(_CHART_IN_A_COMMAND, own))
        )
        if not (is_named or is_command or re.search("(?i)gpu.?operator", own)):
            continue
        if _is_other_vendors(line, whole, file, text):
            continue
        if not (is_named or line[0] in " \t-" or line.rstrip().endswith(("{", ":"))):
            whole = line  # The other variables at the top of a file are about other things.
        elif file.endswith("terragrunt.hcl"):
            whole = "\n".join(lines)  # It is about one module, whose inputs are in another block.
        yield Statement(Place(file, number + 1), whole, is_command, is_named)


def _names_the_chart(line: str, block: str) -> bool:
    is_reference = re.search(_IN_NVIDIAS_REPOSITORY, line) and re.search("(?i)helm|chart", block)
    is_name = "helm.ngc.nvidia.com" in block and re.search(
        _WHOLE_NAME, re.sub(_NAMESPACE, "", line)
    )
    return bool(is_reference or is_name or re.search(_CHART, line))


def _is_other_vendors(*surroundings: str) -> bool:
    """Goes by the first of these texts that names any vendor."""
    for text in surroundings:
        if "nvidia" in text.lower():
            return False
        if names_other_vendor(text):
            return True
    return False


def _command_at(lines: list[str], number: int) -> range:
    """Returns a command's lines. They end in a backslash, or in YAML they start with an option."""
    end, last = number + 1, min(len(lines), number + 5 * _MOST_LINES)
    while end < last and (
        lines[end - 1].rstrip().endswith(("\\", "`")) or re.match(r"\s+(--?\w|nvidia/)", lines[end])
    ):
        end += 1
    return range(number, end)


def _block_at(lines: list[str], number: int) -> range:
    """Returns the lines around this one that are indented as far, such as one item of a list."""

    def indent(line: str) -> int:
        return len(line) - len(line.lstrip(" \t-"))

    def belongs(line: str) -> bool:
        own = len(line) - len(line.lstrip())
        return not line.strip() or (line != "---" and own >= indent(lines[number]))

    start, end = number, number + 1
    while start > max(number - _MOST_LINES, 0) and belongs(lines[start]):
        start -= 1
    while end < min(number + _MOST_LINES, len(lines)) and belongs(lines[end]):
        end += 1
    return range(start, end)
