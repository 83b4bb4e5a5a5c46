"""Copies of the small charts in `sandbox/charts`, which stand in for the real ones."""

import shutil
from pathlib import Path

from gpufleet.core import yaml_text
from gpufleet.core.chart.lines import DEFAULT_VERSION
from sandbox import crds

_SOURCES = Path(__file__).parents[1] / "charts"


def _copy(name: str, folder: Path) -> Path:
    return Path(shutil.copytree(_SOURCES / name, folder / "charts" / name))


def device_plugin(folder: Path) -> Path:
    return _copy("nvidia-device-plugin", folder)


def autoscaler(folder: Path) -> Path:
    return _copy("cluster-autoscaler", folder)


def operator(folder: Path, version: str = DEFAULT_VERSION) -> Path:
    """It has that version, and the CRDs of that version's line."""
    chart = _copy("gpu-operator", folder)
    (metadata,) = yaml_text.load_all((chart / "Chart.yaml").read_text())
    (chart / "Chart.yaml").write_text(yaml_text.dump({**metadata, "version": version}))
    (chart / "crds").mkdir()
    for crd in crds.of_operator(version):
        (chart / "crds" / f"{crd.name}.yaml").write_text(crd.text())
    return chart
