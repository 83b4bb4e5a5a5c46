"""Finds and reaches a cluster. Import nothing here, so that `doctor` loads no Pulumi."""
