"""The stages of a move to another OS, and what each one requires of the cluster."""
