"""Reads which cluster autoscalers a cluster has, and what each says about its node groups."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import yaml

from gpufleet.core import yaml_text
from gpufleet.core.kube.objects import Object, name_of, namespace_of
from gpufleet.core.values import lookup, mappings_in

DEFAULT_NAMESPACE, STATUS_NAME = "kube-system", "cluster-autoscaler-status"

_PROGRAM = "cluster-autoscaler"
_FLAG = re.compile(r"(?<!\S)--([\w-]+)(?:=|\s+(?!-))[\"']?([^\s\"']*)")
_LISTED_GROUP = re.compile(r"(\d{1,9}):(\d{1,9}):(.+)")
_EKS_GROUP = re.compile(r"eks-(.+)-[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class Group(NamedTuple):
    """A node group, as an autoscaler sees it. Whatever it does not report is None or empty."""

    name: str
    """On EKS, the name of the Auto Scaling group."""
    min_size: int | None = None
    max_size: int | None = None
    size: int | None = None
    """How many nodes the cloud has been asked for."""
    scale_up: str = ""
    """`NoActivity`, `InProgress`, `Backoff` or `Unhealthy`."""
    backoff_reason: str = ""
    """Why the last attempt to add nodes failed. Autoscalers before 1.30 do not say."""

    @property
    def eks_node_group(self) -> str | None:
        """The name of the managed node group that EKS made this group for."""
        match = _EKS_GROUP.fullmatch(self.name)
        return match[1] if match else None


@dataclass(frozen=True)
class Autoscaler:
    namespace: str
    name: str | None
    """The name of its Deployment. None if only its status shows, as where the cloud runs it."""
    is_running: bool | None = None
    """Whether its Deployment has a pod that is ready. None if there is no Deployment."""
    is_stopped: bool = False
    """Its Deployment is scaled to zero."""
    groups: Mapping[str, Group] = field(default_factory=dict)
    """The groups that its arguments or its status name."""
    discovery_tags: Mapping[str, str] = field(default_factory=dict)
    """It also manages each AWS group that has all these tags. An empty value matches any."""
    updated: str | None = None
    """When it last wrote its status, as in `2026-08-22 08:47:13.5 +0000 UTC`."""

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name or STATUS_NAME}"

    def discovers(self, tags: Mapping[str, str]) -> bool:
        """Whether it would find an Auto Scaling group that has these tags."""
        wanted = self.discovery_tags.items()
        return bool(wanted) and all(key in tags and it in ("", tags[key]) for key, it in wanted)


def eks_group_tags(cluster: str, node_group: str | None = None) -> dict[str, str]:
    """The tags that EKS itself puts on the Auto Scaling group of every managed node group."""
    return {
        "k8s.io/cluster-autoscaler/enabled": "true",
        f"k8s.io/cluster-autoscaler/{cluster}": "owned",
        f"kubernetes.io/cluster/{cluster}": "owned",
        "eks:cluster-name": cluster,
        **({"eks:nodegroup-name": node_group} if node_group else {}),
    }


def status_paths(deployments: Iterable[Object]) -> list[str]:
    """The API paths of the ConfigMaps that `autoscalers_in` needs. Any of them may be absent."""
    places = [_status_place(flags) for _, flags in _with_flags(deployments)]
    distinct = dict.fromkeys([*places, (DEFAULT_NAMESPACE, STATUS_NAME)])
    return [f"/api/v1/namespaces/{namespace}/configmaps/{name}" for namespace, name in distinct]


def autoscalers_in(
    deployments: Iterable[Object], config_maps: Iterable[Object] = ()
) -> list[Autoscaler]:
    """Finds the autoscalers among a cluster's Deployments and ConfigMaps, and ignores the rest."""
    maps = {(namespace_of(it), name_of(it)): it for it in config_maps}
    found, claimed = [], set()
    for deployment, flags in _with_flags(deployments):
        claimed.add(place := _status_place(flags))
        updated, reported = _read_status(maps.get(place))
        autoscaler = Autoscaler(
            namespace_of(deployment),
            name_of(deployment),
            is_running=bool(lookup(deployment, "status.readyReplicas")),
            is_stopped=lookup(deployment, "spec.replicas") == 0,
            groups={**_listed_groups(flags["nodes"]), **reported},
            discovery_tags=_discovery_tags(flags["node-group-auto-discovery"]),
            updated=updated,
        )
        found.append(autoscaler)
    for (namespace, name), status in maps.items():
        if name == STATUS_NAME and (namespace, name) not in claimed:
            updated, reported = _read_status(status)
            found.append(Autoscaler(namespace, None, groups=reported, updated=updated))
    return found


_Flags = Mapping[str, list[str]]


def _with_flags(deployments: Iterable[Object]) -> Iterator[tuple[Object, _Flags]]:
    """Yields the Deployments that run an autoscaler, each with the values of its flags."""
    for deployment in deployments:
        for container in mappings_in(lookup(deployment, "spec.template.spec.containers")):
            line = " ".join([*(container.get("command") or ()), *(container.get("args") or ())])
            for variable in mappings_in(container.get("env")):
                if "value" in variable:
                    line = line.replace(f"$({variable['name']})", variable["value"])
            flags = defaultdict(list)
            for flag, value in _FLAG.findall(line):
                flags[flag].append(value)
            image = re.split("[:@]", str(container.get("image")).rpartition("/")[2])[0]
            programs = (word.rpartition("/")[2] for word in line.split()[:1])
            # A mirror may rename the image, and a shell may start the program.
            if _PROGRAM in (image, *programs) or "node-group-auto-discovery" in flags:
                yield deployment, flags
                break


def _status_place(flags: _Flags) -> tuple[str, str]:
    namespaces, names = flags["namespace"], flags["status-config-map-name"]
    return [DEFAULT_NAMESPACE, *namespaces][-1], [STATUS_NAME, *names][-1]


def _listed_groups(specs: Iterable[str]) -> dict[str, Group]:
    matches = filter(None, map(_LISTED_GROUP.fullmatch, specs))
    return {it[3]: Group(it[3], int(it[1]), int(it[2])) for it in matches}


def _discovery_tags(specs: Iterable[str]) -> dict[str, str]:
    """The autoscaler merges the tags of all its flags, so a group must have every one."""
    lists = (it.removeprefix("asg:tag=") for it in specs if it.startswith("asg:tag="))
    return dict(tag.partition("=")[::2] for tags in lists for tag in tags.split(","))


def _read_status(config_map: Object | None) -> tuple[str | None, dict[str, Group]]:
    """Returns the time and the groups of a status, which is YAML since 1.30 and text before."""
    text = str(lookup(config_map, "data.status", ""))
    if heading := re.match(r"Cluster-autoscaler status at (.*):", text):
        sections = re.split(r"(?m)^ +Name: +", text)[1:]
        return heading[1], {it.name: it for it in map(_group_in_text, sections)}
    try:
        (status,) = yaml_text.load_all(text)
    except (yaml.YAMLError, ValueError):
        return None, {}
    groups = map(_group_in_yaml, mappings_in(lookup(status, "nodeGroups")))
    time = lookup(status, "time")
    return str(time) if time else None, {it.name: it for it in groups}


def _group_in_yaml(group: Mapping[str, Any]) -> Group:
    sizes = (lookup(group, f"health.{it}") for it in ("minSize", "maxSize", "cloudProviderTarget"))
    low, high, size = (it if isinstance(it, int) else None for it in sizes)
    error = (lookup(group, f"scaleUp.backoffInfo.{it}") for it in ("errorCode", "errorMessage"))
    scale_up, reason = str(lookup(group, "scaleUp.status", "")), map(str, filter(None, error))
    return Group(str(group.get("name")), low, high, size, scale_up, ": ".join(reason))


def _group_in_text(section: str) -> Group:
    def number(key: str) -> int | None:
        match = re.search(rf"\b{key}=(\d{{1,9}})", section)
        return int(match[1]) if match else None

    name, scale_up = section.partition("\n")[0].strip(), re.search(r"ScaleUp: +(\w+)", section)
    low, high, size = map(number, ("minSize", "maxSize", "cloudProviderTarget"))
    return Group(name, low, high, size, scale_up[1] if scale_up else "")
