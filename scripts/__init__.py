"""Scripts that generate parts of the package."""
