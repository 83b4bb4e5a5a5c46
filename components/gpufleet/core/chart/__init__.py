"""NVIDIA's chart, and a model of what the operator does with its values."""
