"""Talos Linux: images, machine patches and PCI devices."""
