"""Kueue's queues for teams, with quotas that follow the pools."""
