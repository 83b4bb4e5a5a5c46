"""The driver that the operator installs on one pool, wherever its settings are written."""

import re
from typing import Any, NamedTuple

from gpufleet.core.catalog import driver_images
from gpufleet.core.catalog.drivers import image_version
from gpufleet.core.catalog.support import is_sound_driver
from gpufleet.core.chart.images import NVIDIA, os_tag
from gpufleet.core.rules.base import Violation, driver_key, set_driver_field, values_key_of
from gpufleet.core.rules.subject import Site, Subject
from gpufleet.core.values import as_text, lookup

NO_SOUND_DRIVER = (
    "No supported driver suits both this pool's OS and all its GPUs. Move it to a newer OS, or "
    "give each GPU model a pool of its own."
)
_LICENCE_FIELDS = ("secretName", "configMapName", "name")


class PoolDriver(NamedTuple):
    """Its fields have the names that they have in an NVIDIADriver, such as `gds.enabled`."""

    subject: Subject
    site: Site

    @classmethod
    def of(cls, subject: Subject, site: Site) -> "PoolDriver | None":
        """Returns the pool's driver, or None if it does not need the operator's or get it."""
        return cls(subject, site) if site.operators_driver else None

    def get(self, field: str) -> Any:
        if self.site.driver_name:
            return lookup(self.site.operators_driver, field)
        return self.subject.values.get(values_key_of(field))

    def on(self, field: str) -> bool:
        return self.get(field) is True

    def key(self, field: str) -> str:
        return driver_key(self.subject, self.site.driver_name, field)

    def set(self, field: str, value: Any, message: str) -> Violation:
        return set_driver_field(self.subject, self.site.driver_name, field, value, message)

    @property
    def tag(self) -> str | None:
        """The version, unless that is a digest or is not known."""
        version = as_text(self.get("version"))
        return version if isinstance(version, str) and version and ":" not in version else None

    @property
    def os_tag(self) -> str | None:
        return os_tag(self.site.pool.os, self.subject.values.line)

    @property
    def is_public(self) -> bool:
        """Whether it is pulled from NVIDIA, as opposed to a mirror or a build of your own."""
        return (self.get("repository"), self.get("image")) == (NVIDIA, "driver")

    @property
    def is_precompiled(self) -> bool:
        return self.on("usePrecompiled")

    @property
    def is_data_centre_release(self) -> bool:
        """False for a vGPU guest's driver, which has the same numbers but a support of its own."""
        is_licensed = any(self.get(f"licensingConfig.{it}") for it in _LICENCE_FIELDS)
        name = f"{self.get('repository')}/{self.get('image')}"
        return self.is_public or not (is_licensed or re.search("vgpu|grid", name))

    def another_version(self, message: str, version: str | None = None) -> Violation:
        """Returns a violation whose fix is `version`, or else the nearest that suits the pool.

        It never names a version that is out of support or that a bulletin covers.
        """
        pool = self.site.pool
        if not version or (self.is_data_centre_release and not is_sound_driver(version)):
            version = driver_images.nearest_published(version or self.tag, pool.gpus, self.os_tag)
            version = version and image_version(version, is_precompiled=self.is_precompiled)
        if not version:
            key = "driver_version" if pool.driver_version else self.key("version")
            return Violation(key, message, NO_SOUND_DRIVER)
        if pool.driver_version:
            fix = f"Set the pool's driver_version to {version}."
            return Violation("driver_version", message, fix)
        return self.set("version", version, message)
