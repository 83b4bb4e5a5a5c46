"""Finds the operator's releases in a user's files, for `check`, and reads Pulumi projects."""
