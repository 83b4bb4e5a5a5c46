"""Kubernetes itself: labels, taints, images and live objects."""
