"""No file of any tool, however wrong, ends `check` with a traceback."""

import copy
from functools import reduce
from operator import getitem

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from support.gitops import GOOD, OFF, config_map, flux_kustomization, flux_patch, manifest, umbrella

SET = [{"name": "a.b[0]", "value": "1", "forceString": True}]
HELM = {"valueFiles": ["$a/v.yaml"], "values": "a: 1", "parameters": SET, "releaseName": "r"}
SOURCE = {"chart": "gpu-operator", "targetRevision": "v26.3.3", "helm": HELM}
TARGET = {"kind": "HelmRelease", "name": "gpu.*", "labelSelector": "!a"}
FROM = [{"kind": "ConfigMap", "name": "v", "targetPath": "a"}, {"kind": "ConfigMap", "name": "v"}]
CHART = {"chart": "gpu-operator", "version": "v26.3.3", "valuesFiles": ["v.yaml"]}
FILES = {
    "v.yaml": GOOD,
    "gpufleet.yaml": {
        "pools": {"a": {"platform": "k3s", "labels": {"a": 1}, "taints": [], "secure_boot": True}},
        "paths": [{"match": "*", "pools": ["a"], "waive": ["two-owners"], "variants": []}],
        "ignore": ["b"],
    },
    "base/release.yaml": manifest(
        "HelmRelease", chart={"spec": CHART}, valuesFrom=FROM, values=OFF
    ),
    "base/kustomization.yaml": {
        "resources": ["release.yaml"],
        "configMapGenerator": [
            {"name": "v", "files": ["values.yaml=../v.yaml"], "literals": ["a=b"]}
        ],
        "patches": [{"target": TARGET, "path": "../operations.yaml"}, {"path": "../patch.yaml"}],
        "helmCharts": [{"name": "gpu-operator", "valuesFile": "../v.yaml", "valuesInline": OFF}],
        "replacements": [{"path": "a"}],
    },
    "operations.yaml": [{"op": "add", "path": "/spec/values/gfd", "value": {"enabled": True}}],
    "patch.yaml": flux_patch(OFF),
    "part/kustomization.yaml": {"kind": "Component"},
    "sync.yaml": flux_kustomization("base", components=["../part"], patches=[{"patch": "a: 1"}]),
    "ref.yaml": manifest("HelmRelease", chartRef={"kind": "OCIRepository", "name": "o"}),
    "oci.yaml": manifest("OCIRepository", "o", url="oci://a/gpu-operator", ref={"tag": "v26.3.3"}),
    "app.yaml": manifest("Application", sources=[SOURCE, {"path": "chart"}, {"path": "base"}]),
    "set.yaml": manifest(
        "ApplicationSet",
        generators=[{"matrix": {"generators": [{"list": {"elements": [{"name": "a"}]}}]}}],
        template={"spec": {"source": SOURCE}},
    ),
    "k3s.yaml": manifest("HelmChart", **CHART, set={"a": 1}, valuesSecrets=[{"name": "a"}]),
    "policy.yaml": manifest("ClusterPolicy", api="nvidia.com/v1", **GOOD),
    "driver.yaml": manifest("NVIDIADriver", version="580.173.02"),
    "map.yaml": config_map("v", any="version: v1"),
    "fleet.yaml": {
        "helm": {
            **CHART,
            "templateValues": {"a": "b"},
            "valuesFrom": [{"secretKeyRef": {"name": 1}}],
        },
        "targetCustomizations": [{"name": "a", "clusterSelector": {}, "helm": {"values": OFF}}],
    },
    "helmfile.yaml": {
        "repositories": [{"name": "a", "url": "b"}],
        "templates": {"t": {"values": ["v.yaml", OFF]}},
        "releases": [
            {**CHART, "name": "a", "inherit": [{"template": "t"}], "set": SET, "secrets": []}
        ],
    },
    "chart/Chart.yaml": umbrella(alias="gpu-operator"),
    "chart/values.yaml": {"gpu-operator": GOOD},
}
JUNK = [
    None,
    True,
    1,
    1.5,
    "",
    "a",
    "{{ a }}",
    "${a}",
    ".",
    "/",
    "\0",
    "(",
    [],
    [1],
    [[]],
    {},
    {"a": []},
]


def paths_in(value, path=()):
    yield from [path] if path else ()
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from paths_in(value[key], (*path, key))


def with_junk(path, junk):
    files = {path[0]: copy.deepcopy(FILES[path[0]])}
    reduce(getitem, path[:-1], files)[path[-1]] = junk
    return FILES | files


def test_the_files_are_all_read_as_they_stand(check_tree):
    result = check_tree(FILES, ".")
    assert (result.stderr, len(result.releases)) == ("", 12)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(list(paths_in(FILES))), st.sampled_from(JUNK))
def test_junk_anywhere_gives_a_verdict_or_a_message(check_tree, path, junk):
    result = check_tree(with_junk(path, junk), ".")
    assert result.status in (0, 1) or result.stderr
