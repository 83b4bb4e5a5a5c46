"""Collects the values of one Helm release of the operator, in the order that Helm applies them."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gpufleet.core.chart.lines import CHART_NAME
from gpufleet.core.chart.neighbours import Nearby
from gpufleet.core.helm_yaml import Located, Place, repeats_in
from gpufleet.core.inputs import recognition, set_syntax, templates
from gpufleet.core.inputs.files import (
    OUTSIDE,
    TEMPLATE_SUFFIXES,
    Files,
    ParsedYaml,
    Unreadable,
    is_file,
    is_loop,
    parse,
    unreadable_template,
)
from gpufleet.core.inputs.layers import Form, Gap, ValuesLayer, place_in, under
from gpufleet.core.inputs.neighbours import Context
from gpufleet.core.inputs.version_ranges import newest_in
from gpufleet.core.secret_texts import short_address
from gpufleet.core.values import Placeholder, Values, as_text, lookup, merge
from gpufleet.core.versions import minor_of
from gpufleet.core.yaml_text import MAX_ALIASED_SIZE, MAX_EVENTS, Budget


class Remark(NamedTuple):
    """Tells the user about something that was skipped or assumed while reading."""

    place: Place
    message: str
    is_warning: bool = False
    """Whether it may change the verdict. Other remarks are listed in the closing note."""


class Assumed(NamedTuple):
    """The chart version with which a Helm release is checked, if its own is not known."""

    version: str
    reason: str
    alternatives: Sequence[str] = ()
    """The other versions that it may have. An error must hold for each of them too."""


@dataclass
class Release:
    """One installation of the chart, which a reader fills with layers of values.

    The methods that add values record an error in `failure` instead of raising it, so that the
    other releases are still checked.
    """

    files: Files
    place: Place
    name: str | None = None
    variant: str | None = None
    """Names the overlay, target or list element, if one object makes several Helm releases."""
    template_syntax: re.Pattern[str] = templates.ACTION
    """Matches text such as `{{ .x }}`, which the deploying tool replaces before Helm sees it."""
    chart_version: str | None = None
    version_expression: str | None = None
    """The variable or template that gives the version. `chart_version` is then only its default."""
    version_file: str | None = None
    """The file from which the version was taken, if the Helm release itself states none."""
    assumed: Assumed | None = None
    is_loose: bool = False
    """Whether these are plain values, and what installs them was not read."""
    umbrella_key: str | None = None
    """The key that holds the operator's values, if the chart is known to be an umbrella."""
    is_direct: bool = False
    """Whether the chart is known to be NVIDIA's own, and not an umbrella chart around it."""
    is_policy: bool = False
    via: tuple[str, ...] = ()
    """The files that deploy the Helm release, such as an overlay and then its base."""
    off: str | None = None
    """Why the Helm release is switched off, such as `count is 0`. None if it is on."""
    layers: list[ValuesLayer | Gap] = field(default_factory=list)
    context: Context | None = None
    """Finds the NVIDIADrivers and ConfigMaps that belong to the Helm release."""
    nearby: Nearby = field(default_factory=Nearby)
    repeats: dict[str, Place] = field(default_factory=dict)
    """The keys that are written twice, each with the place where it is last written."""
    remarks: list[Remark] = field(default_factory=list)
    later_patches: list[str] = field(default_factory=list)
    """The text of each patch that changes the objects after Helm has rendered them."""
    sources: list[str] = field(default_factory=list)
    """Every file that the Helm release was read from."""
    failure: Unreadable | None = None
    _cost: Budget = field(default_factory=Budget)

    def __post_init__(self) -> None:
        self.sources.append(self.place.file)

    @property
    def values(self) -> Values:
        merged: Values = {}
        for layer in self.layers:
            if isinstance(layer, Gap):
                continue
            if layer.assignment:
                merged = set_syntax.assigned(merged, *layer.assignment)
            else:
                merged = merge(merged, layer.values)
        return merged

    @property
    def gaps(self) -> list[Gap]:
        return [layer for layer in self.layers if isinstance(layer, Gap)]

    @property
    def all_remarks(self) -> list[Remark]:
        message = f"{self.place} is switched off, since {self.off}. Its errors are only warnings."
        return [*self.remarks, *([Remark(self.place, message)] if self.off else [])]

    @contextmanager
    def keeping_faults(self) -> Iterator[None]:
        try:
            yield
        except Unreadable as fault:
            self._fail(fault)

    def _fail(self, fault: Unreadable) -> None:
        self.failure = self.failure or fault

    def remark(self, place: Place, message: str, *, is_warning: bool = False) -> None:
        self.remarks.append(Remark(place, message, is_warning))

    def pass_over_patch(self, place: Place, what: str, patch: Any) -> None:
        message = f"{what} can change what the chart renders, which gpufleet does not follow."
        self.remark(place, message, is_warning=True)
        self.later_patches.append(str(patch))

    def require_fixed_keys(self, holder: Any) -> None:
        """Fails the Helm release if a template's `if` or loop decides which keys `holder` has."""
        if isinstance(holder, Located):
            file = holder.start.file
            for line in templates.lines_that_decide_keys(holder, self.files.template_lines(file)):
                self._fail(unreadable_template(Place(file, line)))

    def list_at(self, holder: Any, key: str) -> list[Any]:
        """Returns the list under a key such as `valuesFiles`. A templated list adds a gap."""
        items, place = lookup(holder, key), place_in(holder, key, self.place)
        if self.is_unknown(items):
            self.add_gap(f"the expression in {key}", place)
        elif not isinstance(items, list | None):
            self._fail(Unreadable(place, f"{key} must be a list."))
        return items if isinstance(items, list) else []

    def is_unknown(self, value: Any) -> bool:
        is_text = isinstance(value, str)
        return isinstance(value, Placeholder) or bool(
            is_text and self.template_syntax.search(value)
        )

    def note_name(self, *names: Any) -> None:
        """Names the Helm release after the first candidate that is neither empty nor a template."""
        known = (n for n in names if isinstance(n, str | int) and n and not self.is_unknown(n))
        self.name = next(map(str, known), self.name)

    def note_version(self, version: Any) -> None:
        if version in (None, "", "*") or re.fullmatch(r">=? *[\w.*-]+", str(version)):
            return  # Each of these means the newest version.
        is_legible = newest_in(version) or (minor_of(version) and "<" not in str(version))
        if self.is_unknown(version) or not is_legible:
            self.chart_version, self.version_expression = None, repr(version)
        else:
            # YAML reads an unquoted 25.10 as the number 25.1, but the chart has no version 25.1.
            self.chart_version = "25.10" if version == 25.1 else str(version)
            self.version_expression = None

    def add_gap(
        self, what: str, place: Place, name: str | None = None, *, is_first: bool = False
    ) -> None:
        self.layers.insert(0 if is_first else len(self.layers), Gap(what, place, name))

    def add_values(self, values: Any, place: Place, form: Form = dict) -> None:
        if isinstance(values, Placeholder):
            self.add_gap(f"the expression {values!r}", place)
            return
        if not isinstance(values, Mapping | None):
            self._fail(Unreadable(place, "values must be a mapping of keys to values."))
            return
        values = values or {}
        if key := self.umbrella_key or recognition.nesting_key(values):
            self._remark_on_nesting(values, key, place)
            form, place = under([key], form), place_in(values, key, place)
            values = values.get(key) or {}
            if isinstance(values, Placeholder) or self.is_unknown(values):
                self.add_gap(f"the expression under {key}", place)
                return
            if not isinstance(values, Mapping):
                self._fail(Unreadable(place, f"{key} must be a mapping."))
                return
        self.note_repeats(values)
        known = self.with_placeholders(values, place)
        if key:
            self._note_switch(key, known.pop("enabled", None))
        self.layers.append(ValuesLayer(place, known, values, form))

    def _note_switch(self, key: str, enabled: Any) -> None:
        """Records an umbrella chart's `enabled` key, which turns the operator's chart off."""
        if enabled is not None:
            self.off = f"{key}.enabled is false" if enabled is False else None

    def _remark_on_nesting(self, values: Mapping[str, Any], key: str, place: Place) -> None:
        if self.is_direct:
            message = (
                f"The values under {key} were checked, but they have an effect only if the chart "
                "is an umbrella with the operator as a dependency."
            )
            self.remark(place_in(values, key, place), message)
        for name in values:
            if recognition.likeness({name: values[name]}) is recognition.Likeness.CERTAIN or (
                name == "driver" and lookup(values, "driver.enabled") is not None
            ):
                message = f"{name} is not under {key}, so the operator's chart does not get it."
                self.remark(place_in(values, name, place), message, is_warning=True)

    def with_placeholders(self, value: Any, place: Place, path: str = "") -> Any:
        """Copies values, with a Placeholder for each that is not known until deployment."""
        if isinstance(value, Mapping):
            marked = {}
            for key, item in value.items():
                at = place_in(value, key, place)
                if self.is_unknown(key):
                    self.add_gap(f"a templated key under {path or 'the values'}", at)
                elif not path and key == "extraObjects":
                    marked[key] = item  # The chart renders the templates in these itself.
                else:
                    marked[key] = self.with_placeholders(item, at, f"{path}.{key}" if path else key)
            return marked
        if isinstance(value, list):
            return [self.with_placeholders(item, place, path) for item in value]
        if not self.is_unknown(value):
            return value
        self.remark(place, f"The value of {path} is not known until deployment.")
        return value if isinstance(value, Placeholder) else Placeholder(value)

    def note_repeats(self, document: Any) -> None:
        for path, place in repeats_in(document):
            self.repeats[".".join(path)] = place

    def add_at(self, holder: Any, key: str, form: Form) -> None:
        """Adds the values under a key, which may be a mapping or a string of YAML."""
        values, place = lookup(holder, [key]), place_in(holder, key, self.place)
        if isinstance(holder, Located) and key in holder.repeated:
            self.repeats[key] = place
        if isinstance(values, str):
            self.add_text(values, place, form)
        else:
            self.add_values(values, place, form)

    def add_text(self, text: str, place: Place, form: Form = dict) -> None:
        """Adds values that are a string of YAML. Fixes use `form` only if the text is empty."""
        # What follows a variable's name is its default, which may be a secret.
        if variable := re.fullmatch(r"\s*\$\{\s*([\w.]*+)[^{}]*\}\s*", text):
            self.add_gap(f"the variable ${{{variable[1]}}}", place)
            return
        self.sources.append(place.file)
        with self.keeping_faults():
            self._add_parsed(parse(text, place), place, form)

    def add_file(self, file: str) -> None:
        if not self.files.is_inside(file):
            self.add_gap(f"the file {file} ({OUTSIDE})", self.place, file)
            return
        usual = self.template_syntax
        if file.endswith(TEMPLATE_SUFFIXES):
            self.template_syntax = re.compile(
                f"{usual.pattern}|{templates.ACTION_OR_VARIABLE.pattern}"
            )
        self.sources.append(file)
        with self.keeping_faults():
            parsed = self.files.parsed(file)
            if parsed.template_fault and not file.endswith(TEMPLATE_SUFFIXES):
                raise parsed.template_fault
            self._add_parsed(parsed, Place(file))
        self.template_syntax = usual

    def add_file_or_gap(self, file: str | None, written: Any, place: Place) -> None:
        """Adds a values file, or a gap if it is missing. `written` is how the input names it."""
        shown = short_address(str(written))
        if file and not self.files.is_inside(file):
            self.add_gap(f"the file {shown} ({OUTSIDE})", place, shown)
        elif file and not self.is_unknown(written) and (is_file(file) or is_loop(file)):
            self.add_file(file)
        else:
            self.add_gap(f"the file {shown}", place, shown)

    def _add_parsed(self, parsed: ParsedYaml, place: Place, form: Form = dict) -> None:
        self._cost.events += parsed.cost.events
        self._cost.aliased += parsed.cost.aliased
        if self._cost.is_spent:
            reason = (
                f"the values have over {MAX_EVENTS:,} YAML tokens together, or their "
                f"aliases expand to over {MAX_ALIASED_SIZE:,} values."
            )
            raise Unreadable(place, reason)
        for line, _ in parsed.template_lines:
            raise unreadable_template(Place(place.file, place.within(line)))
        for document in parsed.documents:
            if isinstance(lookup(document, "sops.mac"), str):
                self.add_gap(f"the encrypted file {place.file}", place, place.file)
            else:
                self.add_values(document, place)
        if not parsed.documents:
            self.add_values(None, place, form)

    def add_assignments(
        self, assignments: Iterable[set_syntax.Assignment], place: Place, form: Form = dict
    ) -> None:
        """Adds a layer for each `--set` assignment. Raises BadSetting."""
        for steps, value in assignments:
            top, inner = str(steps[0]), form
            is_nested = top == self.umbrella_key if self.umbrella_key else top == CHART_NAME
            if is_nested and len(steps) == 1:
                self.add_values({top: value}, place, form)
                continue
            if self.umbrella_key and not is_nested:
                self._remark_on_nesting(
                    set_syntax.assigned({}, steps, value), self.umbrella_key, place
                )
                continue
            if is_nested:
                steps, inner = steps[1:], under([top], form)
                if steps == ("enabled",):
                    self._note_switch(top, value)
                    continue
                if isinstance(steps[0], int):
                    raise set_syntax.BadSetting(f"{top} is not a list")
            value = self.with_placeholders(value, place, set_syntax.name_of(steps))
            assignment = set_syntax.Assignment(steps, value)
            written = set_syntax.assigned({}, steps, value)
            self.layers.append(ValuesLayer(place, {}, written, inner, assignment))

    def add_parameter(
        self,
        name: Any,
        value: Any,
        place: Place,
        form: Form = dict,
        convert: Callable[[str], Any] = set_syntax.typed,
    ) -> None:
        """Adds a parameter that a tool passes to Helm as `--set name=value`."""
        if self.is_unknown(name):
            self.add_gap("a parameter whose name is not known until deployment", place)
            return
        try:
            if self.is_unknown(value) or isinstance(value, list | Mapping):
                assignments = [set_syntax.Assignment(set_syntax.steps_of(str(name)), value)]
            else:
                text = "" if value is None else as_text(value)
                assignments = list(set_syntax.read_settings(f"{name}={text}", convert))
            self.add_assignments(assignments, place, form)
        except set_syntax.BadSetting as reason:
            shown = str(name).partition("=")[0]
            self._fail(Unreadable(place, f"Helm cannot read the parameter {shown}: {reason}."))
