"""Claudie's rules for a cluster and its providers: its webhook's, and those it applies later."""

import ipaddress
from collections import Counter

from gpufleet.claudie.settings import ClaudieGpuClusterArgs, ClaudieProvider
from gpufleet.core.findings import Problems
from gpufleet.core.kube import labels
from gpufleet.core.text import listed
from gpufleet.core.versions import is_version, line_of, tagged_version

_KUBERNETES_LINES = {"0.15": ("1.33", "1.34", "1.35"), "0.16": ("1.34", "1.35", "1.36")}
_CREDENTIALS = {
    "aws": ("accesskey", "secretkey"),
    "gcp": ("credentials", "gcpproject"),
    "exoscale": ("apikey", "apisecret"),
}
_MAX_CLUSTER_NAME = 28
# The CRD allows 32, but Claudie's controller refuses the manifest afterwards.
_MAX_PROVIDER_NAME = 15


def check_name(key: str, name: str, limit: int, problems: Problems) -> None:
    if not labels.is_dns_label(name):
        message = f"{name!r} is not a valid name."
        problems.add(key, message, "Use lower-case letters, digits and inner hyphens.")
    elif len(name) > limit:
        message = f"{name!r} has {len(name)} characters, and Claudie allows {limit}."
        problems.add(key, message, "Shorten it.")


def check_cluster(name: str, args: ClaudieGpuClusterArgs, problems: Problems) -> str:
    """Returns Claudie's release line."""
    check_name("name", name, _MAX_CLUSTER_NAME, problems)
    if not labels.is_value(f"{args['namespace']}-{name}"):
        message = f"Claudie puts {args['namespace']}-{name} in a label, which it does not fit."
        problems.add("namespace", message, "Use a shorter namespace.")
    try:
        ipaddress.IPv4Network(args["network"] if "/" in args["network"] else "")
    except ValueError:
        message = f"{args['network']!r} is not an IPv4 range."
        problems.add("network", message, "Write it as 172.16.2.0/24.")
    for provider_name, provider in args["providers"].items():
        _check_provider(provider_name, provider, problems)
    names = Counter([*args["control_pools"], *args["cpu_pools"], *args["pools"]])
    for pool in (pool for pool, count in names.items() if count > 1):
        problems.add("pools", f"More than one pool is named {pool!r}.", "Rename one of them.")
    return _check_versions(args, problems)


def _check_versions(args: ClaudieGpuClusterArgs, problems: Problems) -> str:
    line = line_of(stated := args["claudie_version"])
    if line not in _KUBERNETES_LINES or not is_version(stated):
        problems.add_unknown("claudie_version", stated, "a supported Claudie", _KUBERNETES_LINES)
        return line
    kubernetes = tagged_version(args["kubernetes_version"])
    if not kubernetes or kubernetes.pre or line_of(kubernetes) not in _KUBERNETES_LINES[line]:
        message = f"Claudie {line} cannot build Kubernetes {args['kubernetes_version']!r}."
        fix = f"Use one of: {listed(f'v{minor}.Z' for minor in _KUBERNETES_LINES[line])}."
        problems.add("kubernetes_version", message, fix)
    return line


def _check_provider(name: str, provider: ClaudieProvider, problems: Problems) -> None:
    key, needed = f"providers.{name}", _CREDENTIALS[provider["type"]]
    check_name(key, name, _MAX_PROVIDER_NAME, problems)
    credentials = provider["credentials"]
    if (credentials is None) == (provider["secret"] is None):
        message = "It needs either credentials or an existing secret."
        problems.add(key, message, "Give exactly one of them.")
    elif credentials is not None and credentials.keys() != set(needed):
        message = f"The keys for {provider['type']} are not: {listed(credentials) or 'none'}."
        problems.add(f"{key}.credentials", message, f"Give {listed(needed)}.")
    templates = provider["templates"]
    if templates and not templates["path"].rstrip("/").endswith(f"/{provider['type']}"):
        message = f"{templates['path']!r} is not a folder of {provider['type']} templates."
        fix = f"Write it as templates/terraformer/{provider['type']}."
        problems.add(f"{key}.templates.path", message, fix)
