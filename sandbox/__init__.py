"""A local rehearsal rig: the real Pulumi engine and Kubernetes control plane, with no cloud."""
