"""Points the chart and our own objects at a mirror of the image registries."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpufleet.core.chart.values import ChartValues
from gpufleet.core.values import NFD, Setting


class Registry(NamedTuple):
    """Where images come from. An image keeps its path, and changes its host."""

    host: str | None = None
    pull_secrets: Sequence[str] = ()

    def redirect(self, image: str) -> str:
        return f"{self.host}/{image.partition('/')[2]}" if self.host else image

    @property
    def secret_references(self) -> list[dict[str, str]]:
        return [{"name": name} for name in self.pull_secrets]

    def operator_settings(self, chart: ChartValues) -> Iterator[Setting]:
        """Redirects components that are off too, so that turning one on pulls from the mirror."""
        moved, logs_in = "Set by registry.", "The registry's pull secrets."
        secret_names = [*self.pull_secrets] or None
        for key in chart.keys:
            section, _, name = key.rpartition(".")
            if name == "repository" and chart.default(key):
                yield Setting(key, self.redirect(chart.default(key)), moved)
                # A driver manager runs in its component's pod, with that one's secrets.
                if "." not in section:
                    yield Setting(f"{section}.imagePullSecrets", secret_names, logs_in)
        yield Setting(f"{NFD}.imagePullSecrets", self.secret_references or None, logs_in)
