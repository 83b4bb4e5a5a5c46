"""Writes a Pulumi project of the user's own, for `init` and `import --project`."""
