from gpufleet.migration.component import GpuOsMigration

__all__ = ["GpuOsMigration"]
