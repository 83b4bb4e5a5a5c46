"""Why a live cluster's GPU nodes do not work, from a snapshot of its objects."""
