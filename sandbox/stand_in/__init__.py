"""One small Pulumi provider in place of the cloud ones, and of Kubernetes' if that is missing."""
