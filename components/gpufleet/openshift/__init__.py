"""GpuOperatorRelease on OpenShift, where the Operator Lifecycle Manager installs operators."""
