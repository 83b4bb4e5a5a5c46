"""What to offer for a GPU name that is not known. A wrong guess could choose a wrong driver."""

import re

from gpufleet.core.catalog.cards import CARDS
from gpufleet.core.catalog.gpus import GPUS, bare_name
from gpufleet.core.text import if_misspelled, listed, numbers_in

# Each pattern matches the bare names of one family. The first that matches wins.
_FAMILIES = (
    r"gtx?\d.*",
    *(rf"(rtx)?{series}[5-9]\d(\D.*)?" for series in (20, 30, 40, 50)),
    r"(rtx)?pro.*",
    r"rtx\d+.*ada.*",
    r"rtxa\d.*|a\d{4}.*",
    r"quadro.*|p\d{4}.*",
    r"titan.*",
    r"t\d{3,}.*",
)


def gpu_choices(given: str) -> str:
    """Sentences that name a model only if every model with that number has one architecture."""
    name, number = bare_name(given), _model_number(given)
    namesakes = [it for it in GPUS if number and _model_number(it) == number]
    # The letter in H100 or T1000 is the architecture, so another letter is another GPU.
    if letter := re.match(r"(?:quadro)?([a-z])\d", name):
        namesakes = [it for it in namesakes if f"{letter[1]}{number}" in bare_name(it)]
    if len({GPUS[it].architecture for it in namesakes}) > 1:
        each = listed(f"{it} ({GPUS[it].architecture})" for it in namesakes)
        return f"These models have that number, and need different drivers or modules: {each}."
    hint = if_misspelled(given, namesakes)
    if family := next((it for it in _FAMILIES if re.fullmatch(it, name)), None):
        members = [it for it in GPUS if re.fullmatch(family, bare_name(it))]
    else:
        members = [it for it in GPUS if it not in CARDS]
    choices = listed(dict.fromkeys([*namesakes, *members]))
    return f"{hint}Use one of: {choices}. docs/reference/components.md lists every model."


def _model_number(name: str) -> str | None:
    return next(iter(numbers_in(name)), None)
