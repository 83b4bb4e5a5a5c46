"""The description of a pool."""
