"""Applies the `--set` options of a pasted Helm command, in the order in which Helm does."""

from collections.abc import Iterator, Mapping, Sequence

from gpufleet.core.helm_yaml import Place
from gpufleet.core.inputs import set_syntax
from gpufleet.core.inputs.files import Files, Unreadable
from gpufleet.core.inputs.release import Release

SET_OPTIONS = ("--set-json", "--set", "--set-string", "--set-file", "--set-literal")


def add_settings(release: Release, settings: Mapping[str, Sequence[str]]) -> None:
    """Adds each option's texts, such as `{"--set": ["a=1"]}`, to the values. Raises Unreadable."""
    for option in SET_OPTIONS:
        place = Place(f"<{option}>")
        for number, text in enumerate(settings.get(option, ()), 1):
            try:
                if option == "--set-json" and text.lstrip().startswith("{"):
                    release.add_values(set_syntax.read_json(text.lstrip(), 0, "it")[0], place)
                else:
                    release.add_assignments(_assignments(option, text, release.files), place)
            except set_syntax.BadSetting as reason:
                raise Unreadable(Place(f"{option} number {number}"), f"{reason}.") from None


def _assignments(option: str, text: str, files: Files) -> Iterator[set_syntax.Assignment]:
    def read_file(name: str) -> str:
        files.allow(name)
        return files.text(name)

    if option == "--set-json":
        return set_syntax.read_json_settings(text)
    if option == "--set-literal":
        return set_syntax.read_literal_setting(text)
    if option == "--set-file":
        return set_syntax.read_settings(text, read_file)
    return set_syntax.read_settings(text, str if option == "--set-string" else set_syntax.typed)
