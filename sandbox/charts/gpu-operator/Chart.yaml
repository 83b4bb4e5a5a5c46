apiVersion: v2
name: gpu-operator
version: v26.7.0
description: Turns the values into a ClusterPolicy, for the sandbox. It runs no operator.
