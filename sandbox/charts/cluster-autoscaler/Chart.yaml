apiVersion: v2
name: cluster-autoscaler
version: 9.59.0
description: Turns the values into a Deployment, for the sandbox. It runs no autoscaler.
