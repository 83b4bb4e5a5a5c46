"""What `gpufleet plan` shows a person."""

from argparse import Namespace
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from gpufleet import testing
from gpufleet.cli import display
from gpufleet.core import yaml_text
from gpufleet.core.catalog.platforms import Layer
from gpufleet.core.findings import merged
from gpufleet.core.plan.impact import as_lines
from gpufleet.core.pools.pool import Pool
from gpufleet.core.pools.supply import Span, Supply, gpus_in, gpus_per_node, nodes_in
from gpufleet.core.text import listed, some_of

NOBODY = "nobody"
_OWNER_COLOURS = {"operator": "green", "plugin-chart": "green", "not-needed": "dark", NOBODY: "red"}


def show(
    result: testing.Result, pools: list[dict[str, Any]], written: list[str], args: Namespace
) -> None:
    """:param pools: Each pool's entry in the JSON."""
    supplies = {it: result.report.supplies.get(it, Supply()) for it in result.report.pools}
    if supplies:
        _show_pools(supplies)
    # An error may have stopped the program before it declared all its pools.
    if supplies and not result.errors:
        display.line(f"{_total({it: gpus_in(it, supply) for it, supply in supplies.items()})}\n")
    if args.details:
        _show_owners(result, pools)
        _show_values(result)
        _show_resources([] if result.errors else [it for it in result.resources if it.custom])
    for note in [] if result.errors else dict.fromkeys(result.report.notes):
        display.line(f"Note: {note}\n", hang=2)
    effects = as_lines(result.impact)
    for line, impact in effects.items():
        display.line(line, "bold yellow" if impact.stops_work else "yellow", hang=2)
    if args.against and not (effects or result.findings):
        display.line("The update disturbs no pool.", "green")
    for line in written:
        display.line(line, hang=2)
    if effects or written:
        display.line()
    display.findings(merged(result.findings), wrap=True)
    if not (args.details or result.errors):
        display.line("Add --details for each layer's owner, the values and the resources.", "dark")


def _show_pools(supplies: Mapping[Pool, Supply]) -> None:
    rows = (
        [
            display.text(pool.name, "bold"),
            "\n".join(pool.machine_types) or ("any" if supply.gpu_limit else "?"),
            _on_each_node(pool),
            "as needed" if supply.gpu_limit else str(nodes_in(pool)),
            str(gpus_in(pool, supply)),
            "\n".join(supply.capacity_types) or "?",
        ]
        for pool, supply in supplies.items()
    )
    names = ["pool", "machine", "on each node", "nodes", "GPUs", "capacity"]
    # For nodes that something else made, the program may say little.
    stated = [it for it in zip(names, *rows, strict=True) if {*map(str, it[1:])} != {"?"}]
    headers, *cells = zip(*stated, strict=True)
    display.table("Pools", headers, cells)


def _total(gpus: Mapping[Pool, Span]) -> str:
    total = Span(sum(it.least for it in gpus.values()), sum(it.most or 0 for it in gpus.values()))
    unknown = some_of([pool.name for pool, span in gpus.items() if span.most is None])
    if not unknown:
        return f"The fleet has {total} GPU{'' if total.most == 1 else 's'}."
    if total == (0, 0):
        return "The program does not say how many GPUs the fleet has."
    least = f"The fleet has at least {display.counted(total.least, 'GPU')}."
    others = f" The other pools have at most {total.most}." if total.most else ""
    return f"{least} The most is not known for {unknown}.{others}"


def _on_each_node(pool: Pool) -> str:
    models = some_of([*dict.fromkeys(gpu.name for gpu in pool.gpus)], 3)
    count = gpus_per_node(pool)
    gpus = f"{count} x {models or 'GPU'}" if count.most else models or "?"
    use = pool.sharing if pool.runs_containers else pool.workload
    return f"{gpus}\n{use}" if use else gpus


def _show_owners(result: testing.Result, pools: list[dict[str, Any]]) -> None:
    rows = (
        [
            display.text(pool.name, "bold"),
            pool.platform.name,
            *(display.text(it, _OWNER_COLOURS.get(it, "cyan")) for it in row["owners"].values()),
        ]
        for pool, row in zip(result.pools, pools, strict=True)
    )
    display.table("Who owns each layer", ["pool", "platform", *(it.noun for it in Layer)], rows)
    headers = ["pool", "offers", "taints"]
    needs = ([it.name, _resource(it), "\n".join(map(str, it.taints))] for it in result.pools)
    display.table("What each node offers to pods", headers, (it for it in needs if any(it[1:])))


def _resource(pool: Pool) -> str:
    if not pool.runs_containers or not (pool.offers_gpu_resource or pool.has_named_slices):
        return ""
    return (
        f"{pool.resource_name}: {pool.count_per_node}"
        if pool.count_per_node
        else pool.resource_name
    )


def _show_values(result: testing.Result) -> None:
    for release in result.report.releases:
        display.line(f"Values for {release.chart}", "bold")
        for key, value, why in release.explained:
            brief = _brief(value)
            rows = brief.split("\n")
            if len(rows) == 1:
                display.line(f"{key}: {brief}", "cyan", hang=4)
            else:
                display.line("\n    ".join([f"{key}:", *rows]), "cyan", hang=2)
            display.line(f"  {why}")
        display.line()


def _show_resources(resources: Sequence[testing.Resource]) -> None:
    if resources:
        display.line("Resources", "bold")
        for type_, alike in groupby(resources, lambda it: it.type):
            display.line(type_, "cyan")
            display.line(f"  {listed(it.name for it in alike)}")
        display.line()


def _brief(value: Any) -> str:
    if isinstance(value, list):
        return "\n".join(map(_brief, value)) or "[]"
    if isinstance(value, dict):
        if "operator" in value and "key" in value and "values" not in value:
            return f"{value['key']}:{value.get('effect', '')}".rstrip(":")
        if value.keys() == {"name", "value"}:
            return f"{value['name']}={value['value']}"
        return yaml_text.dump(value).strip()
    return value if isinstance(value, str) else yaml_text.dump(value).partition("\n")[0]
