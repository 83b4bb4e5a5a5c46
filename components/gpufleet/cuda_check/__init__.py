"""Proof that a pool's GPUs work: a CUDA sample, run as a Job during `up`."""
