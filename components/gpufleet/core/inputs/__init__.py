"""Finds the operator's Helm releases in a user's files, for `check`, and reads Pulumi projects."""
