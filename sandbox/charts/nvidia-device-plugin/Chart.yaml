apiVersion: v2
name: nvidia-device-plugin
version: 0.20.0
description: Turns the values into a DaemonSet, for the sandbox. It runs no plugin.
