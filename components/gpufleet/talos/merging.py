"""Patches a machine configuration that the Talos provider cannot read.

The provider decodes a configuration only in order to patch it, and fails on a kind of document
or a field that is newer than itself. Given no patches, it sends the text as it is.
"""

from collections.abc import Sequence
from typing import Any

import yaml

from gpufleet.talos.configuration import Configuration

# pulumiverse-talos 0.8 is built with Talos 1.13.0. These kinds are the same there and in 1.14.
_KINDS_THAT_THE_PROVIDER_READS = """
    BlackholeRouteConfig BondConfig BridgeConfig DHCPv6Config DummyLinkConfig EnvironmentConfig
    EthernetConfig EventSinkConfig ExtensionServiceConfig HCloudVIPConfig HostnameConfig
    KmsgLogConfig KubeSpanConfig Layer2VIPConfig LinkAliasConfig LinkConfig
    NetworkDefaultActionConfig NetworkRuleConfig PCIDriverRebindConfig RegistryAuthConfig
    RegistryMirrorConfig RegistryTLSConfig RoutingRuleConfig SideroLinkConfig StaticHostConfig
    TCPProbeConfig TrustedRootsConfig VLANConfig VRFConfig WatchdogTimerConfig WireguardConfig
    ZswapConfig
"""


def provider_can_read(base: Configuration) -> bool:
    return base.kinds.issubset(_KINDS_THAT_THE_PROVIDER_READS.split())


def patched(base: str, patches: Sequence[str]) -> str:
    """Merges as Talos does: documents by their kind and name, mappings by key, and lists appended.

    It works on YAML's nodes, so every scalar keeps its spelling, and with it its meaning.
    """
    documents = [it for it in _composed(base) if isinstance(it, yaml.MappingNode)]
    for patch in (document for text in patches for document in _composed(text)):
        identities = [*map(_identity, documents)]
        if _identity(patch) in identities:
            index = identities.index(_identity(patch))
            documents[index] = _merged(documents[index], patch)
        else:
            documents.append(patch)
    return str(yaml.serialize_all(documents, Dumper=yaml.SafeDumper, width=10_000))


def _composed(text: str) -> list[Any]:
    return [*yaml.compose_all(text, yaml.SafeLoader)]


def _entries(mapping: yaml.MappingNode) -> dict[str, tuple[yaml.Node, yaml.Node]]:
    yaml.constructor.SafeConstructor().flatten_mapping(mapping)  # This resolves a `<<` key.
    return {key.value: (key, value) for key, value in mapping.value}


def _identity(document: yaml.MappingNode) -> list[Any]:
    entries = _entries(document)
    return [entries[key][1].value for key in ("kind", "name") if key in entries]


def _merged(base: Any, patch: Any) -> Any:
    """Returns a new node, because an alias elsewhere may stand for the old one."""
    if type(base) is not type(patch) or isinstance(patch, yaml.ScalarNode):
        return patch
    if isinstance(patch, yaml.SequenceNode):
        return yaml.SequenceNode(base.tag, [*base.value, *patch.value])
    entries = _entries(base)
    for name, (key, value) in _entries(patch).items():
        entries[name] = key, _merged(entries[name][1], value) if name in entries else value
    return yaml.MappingNode(base.tag, [*entries.values()])
