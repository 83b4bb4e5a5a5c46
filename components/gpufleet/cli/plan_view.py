"""What `gpufleet plan` shows a person."""

from argparse import Namespace
from typing import Any

from gpufleet import testing
from gpufleet.cli import display
from gpufleet.core import yaml_text
from gpufleet.core.catalog.platforms import Layer
from gpufleet.core.plan.impact import as_lines
from gpufleet.core.pools.pool import Pool

NOBODY = "nobody"
_OWNER_COLOURS = {"operator": "green", "plugin-chart": "green", "not-needed": "dim", NOBODY: "red"}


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


def _sharing(pool: Pool) -> list[str]:
    if not pool.sharing:
        return []
    count = f"{pool.count_per_node} " if pool.count_per_node else ""
    return [str(pool.sharing), f"{count}{pool.resource_name}"]


def show(
    result: testing.Result, pools: list[dict[str, Any]], written: list[str], args: Namespace
) -> None:
    is_update = bool(args.against)
    display.table(
        "Who owns each layer",
        ["pool", "platform", "GPU", *(layer.noun for layer in Layer), "taints"],
        (
            [
                display.text(pool.name, "bold"),
                pool.platform.name,
                "\n".join([*(gpu.name for gpu in pool.gpus), *_sharing(pool)]),
                *(display.text(o, _OWNER_COLOURS.get(o, "cyan")) for o in row["owners"].values()),
                "\n".join(row["taints"]),
            ]
            for pool, row in zip(result.pools, pools, strict=True)
        ),
    )
    for release in result.report.releases:
        values = ((display.text(k, "cyan"), _brief(v), why) for k, v, why in release.explained)
        display.table(f"Values for {release.chart}", ["key", "value", "why"], values)
    if not result.errors:
        rows = ([r.type, r.name] for r in result.resources if r.custom)
        display.table("Resources", ["type", "name"], rows)
        for note in result.report.notes:
            display.line(f"Note: {note}")
    for line, impact in as_lines(result.impact).items():
        display.line(line, "bold yellow" if impact.stops_work else "yellow")
    if is_update and not (result.impact or result.findings):
        display.line("The update disturbs no pool.", "green")
    for line in written:
        display.line(line)
    display.findings(result.findings)
