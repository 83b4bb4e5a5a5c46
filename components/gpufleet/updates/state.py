"""What a stack has deployed, from the engine, `pulumi stack export` or an earlier plan."""

import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from gpufleet.core.values import SECRET, Opaque, from_pulumi, lookup, mappings_in

RECORD = "record"
"""The output in which a component keeps what the next update is compared with."""
RETAINED_PATHS = "not_ours"
"""In a record, the API paths of the objects that Pulumi leaves when their resource is deleted."""
JUST_ADOPTED = "just_adopted"
"""In a record, true if its update took the Helm release over, and so had Pulumi retain it."""
KUBERNETES_PROVIDER = "pulumi:providers:kubernetes"
HELM_RELEASE = "kubernetes:helm.sh/v3:Release"

_STACK = "pulumi:pulumi:Stack"
_SIGNATURE, _SECRET_SIGNATURE = (
    "4dabf18193072939515e22adb298388d",
    "1b47061264138c4ac30d75fd1eb44270",
)


class Identity(NamedTuple):
    """A URN without its stack and project."""

    parents: tuple[str, ...] | None
    """The types of its ancestors. None in a plan, which does not list them."""
    type: str
    name: str

    @classmethod
    def of(cls, urn: str) -> "Identity":
        _, _, types, name = urn.split("::", 3)
        *parents, own = types.split("$")
        return cls(tuple(parent for parent in parents if parent != _STACK), own, name)


@dataclass(frozen=True, eq=False)
class Deployed:
    identity: Identity
    outputs: Mapping[str, Any]
    urn: str = ""

    @property
    def name(self) -> str:
        return self.identity.name

    @property
    def type(self) -> str:
        return self.identity.type

    @property
    def record(self) -> Mapping[str, Any]:
        """Empty for a component that release format 1 deployed."""
        return self.outputs.get(RECORD) or {}

    @property
    def is_retained(self) -> bool:
        """For a component, whether its children outlive it."""
        return bool(self.record.get("is_retained"))

    @property
    def retained_paths(self) -> Collection[str]:
        return self.record.get(RETAINED_PATHS) or ()

    @property
    def is_whole_object(self) -> bool:
        """Whether it stands for a Kubernetes object, and not only for a patch to one."""
        return self.type.startswith("kubernetes:") and "kind" in self.outputs and not self.is_patch

    @property
    def is_patch(self) -> bool:
        return self.type.endswith("Patch")


@dataclass(frozen=True)
class State:
    resources: tuple[Deployed, ...] = ()
    is_simulated: bool = False
    """It comes from a run on mocks, whose identifiers are made up."""
    pool_names: tuple[str, ...] = ()
    """Every pool, if the source lists them apart from the resources."""

    @cached_property
    def _by_name(self) -> dict[tuple[str, str], list[Deployed]]:
        found: dict[tuple[str, str], list[Deployed]] = {}
        for resource in self.resources:
            found.setdefault((resource.type, resource.name), []).append(resource)
        return found

    def find(self, wanted: Identity) -> Deployed | None:
        for resource in self._by_name.get((wanted.type, wanted.name), ()):
            if None in (wanted.parents, resource.identity.parents) or resource.identity == wanted:
                return resource
        return None

    def child(self, parent: Deployed | None, type_: str, suffix: str) -> Mapping[str, Any]:
        """The outputs of the child named `<parent>-<suffix>`. Empty if there is none."""
        found = parent and self.find(Identity(_below(parent), type_, f"{parent.name}-{suffix}"))
        return found.outputs if found else {}

    def children(self, parent: Deployed) -> list[Deployed]:
        """A URN does not name a resource's parent, but our children's names start with it."""
        below = _below(parent)
        # The children of `gpu-b` also start with `gpu-`.
        rivals = tuple(
            f"{other.name}-"
            for other in self.of_type(parent.type)
            if _below(other) == below and other.name.startswith(f"{parent.name}-")
        )
        return [
            resource
            for resource in self.resources
            if resource.name.startswith(f"{parent.name}-")
            and not resource.name.startswith(rivals)
            and (below is None or resource.identity.parents in (below, None))
        ]

    def retains_release_of(self, component: Deployed) -> bool:
        """Whether Pulumi would leave this component's Helm release running if it deleted it."""
        # An update that fails keeps the old record, although it has lifted the option.
        is_whole = is_deployed(self.child(component, HELM_RELEASE, "release"))
        return component.is_retained or (is_whole and bool(component.record.get(JUST_ADOPTED)))

    def of_type(self, *types: str) -> list[Deployed]:
        return [resource for resource in self.resources if resource.type in types]


def _below(parent: Deployed) -> tuple[str, ...] | None:
    parents = parent.identity.parents
    return None if parents is None else (*parents, parent.type)


def is_deployed(release: Mapping[str, Any]) -> bool:
    """False if Helm failed at this Helm release, given as its outputs. A plan has no status."""
    return lookup(release, "status.status") in (None, "deployed")


def applied_spec(outputs: Mapping[str, Any]) -> Any:
    """An object's spec as Pulumi sent it, without the defaults that the API server added."""
    return lookup(outputs, "__inputs.spec") or outputs.get("spec")


def is_relevant(urn: str) -> bool:
    """Spares the work of reading the rest of a large stack."""
    return "gpufleet:index:" in urn or KUBERNETES_PROVIDER in urn


def state_of(outputs_by_urn: Iterable[tuple[str, Any]]) -> State:
    return State(tuple(Deployed(Identity.of(u), plain(o or {}), u) for u, o in outputs_by_urn))


def plain(value: Any) -> Any:
    """Opens each secret that can be read, and makes the others Opaque."""
    if isinstance(value, dict) and value.get(_SIGNATURE) == _SECRET_SIGNATURE:
        if "plaintext" in value:
            return plain(json.loads(value["plaintext"]))
        return plain(value["value"]) if "value" in value else Opaque()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    return Opaque() if value == SECRET else from_pulumi(value)


def read_state(document: Any) -> State:
    """Reads `pulumi stack export` or `gpufleet plan --json`. Raises ValueError."""
    if any(it.get("severity") == "error" for it in mappings_in(lookup(document, "findings"))):
        raise ValueError("It is a plan that failed, so it does not list all its resources.")
    try:
        if isinstance(lookup(document, "deployment"), Mapping):
            resources = mappings_in(document["deployment"].get("resources"))
            kept = (r for r in resources if is_relevant(r["urn"]) and not r.get("delete"))
            return state_of((r["urn"], r.get("outputs")) for r in kept)
        if isinstance(lookup(document, "resources"), list) and "pools" in document:
            return _planned(document)
    except (LookupError, TypeError, ValueError, AttributeError):
        raise ValueError("One of its resources is malformed.") from None
    raise ValueError(
        "It is the output of neither `gpufleet plan --json` nor `pulumi stack export`."
    )


def _planned(plan: Mapping[str, Any]) -> State:
    components = state_of(plan.get("components", {}).items()).resources
    known = {(component.type, component.name) for component in components}
    # A plan has only inputs. For what is compared, they are what the outputs would be.
    others = (
        Deployed(Identity(None, r["type"], r["name"]), plain(r["inputs"]))
        for r in plan["resources"]
        if (r["type"], r["name"]) not in known
    )
    return State((*components, *others), True, tuple(pool["name"] for pool in plan["pools"]))
