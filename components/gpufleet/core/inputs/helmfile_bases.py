"""Makes sure that the files which a helmfile includes are there, can be read, and do not loop."""

import glob
import os
from collections.abc import Iterator, Sequence
from graphlib import CycleError, TopologicalSorter

from gpufleet.core.chart.lines import CHART_NAME
from gpufleet.core.helm_yaml import Located, Place
from gpufleet.core.inputs.discovery import Scanner
from gpufleet.core.inputs.files import Unreadable, beside, identity, is_file
from gpufleet.core.secret_texts import short_address
from gpufleet.core.values import lookup


def require_readable(scanner: Scanner, helmfiles: Sequence[Located]) -> None:
    """Adds what is wrong to the scanner's faults. It visits each file once."""
    includes: dict[str, set[str]] = {}
    names: dict[str, str] = {}
    queue = [document.start.file for document in helmfiles]
    for file in queue:  # The queue grows by the files that each one includes.
        if (key := os.path.realpath(file)) in includes:
            continue
        includes[key], names[key] = set(), file
        documents = scanner.documents(file, is_needed=True)
        has_release = any(CHART_NAME in str(document.get("releases")) for document in documents)
        for place, written in (entry for document in documents for entry in _entries(document)):
            matches = sorted(glob.glob(beside(file, written)))  # noqa: PTH207
            paths = [path for path in matches if is_file(path) and scanner.files.may_read(path)]
            includes[key].update(map(os.path.realpath, paths))
            queue += paths
            faults = [fault for path in paths if (fault := _fault_in(path, scanner, has_release))]
            if not paths and "*" not in written and (has_release or CHART_NAME in written):
                reason = f"{short_address(written)} is missing, remote or out of reach."
                faults.append(Unreadable(place, reason))
            scanner.faults |= {str(fault): fault for fault in faults}
    try:
        TopologicalSorter(includes).prepare()
    except CycleError as error:
        file = names[error.args[1][0]]
        scanner.faults[file] = Unreadable(Place(file), "it includes itself.")


def _entries(helmfile: Located) -> Iterator[tuple[Place, str]]:
    for key in ("bases", "helmfiles"):
        for entry in helmfile[key] if isinstance(helmfile.get(key), list) else ():
            path = lookup(entry, "path", entry)
            if isinstance(path, str) and "{{" not in path and "\0" not in path:
                yield helmfile.places[key], path


def _fault_in(file: str, scanner: Scanner, has_release: bool) -> Unreadable | None:
    scanner.documents(file, is_needed=True)
    broken = scanner.broken.get(identity(file))
    is_fatal = broken and (broken.seems_ours or (has_release and broken.fault.is_invalid))
    return broken.fault if broken and is_fatal else None
