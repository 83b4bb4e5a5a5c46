"""Talks to the Pulumi engine, runs the checks, and holds components back until they pass."""
