"""GPU health alerts and a dashboard, made from the DCGM exporter's metrics."""
