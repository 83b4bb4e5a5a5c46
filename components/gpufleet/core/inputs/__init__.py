"""Reads the files in which people keep Helm values."""
