"""What gpufleet knows and decides. Plain Python: no Pulumi import and no I/O."""
