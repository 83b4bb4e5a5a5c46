name: gpufleet
description: GPU node pools and the NVIDIA GPU Operator
runtime:
  name: python
  options:
    virtualenv: .venv
stackConfigDir: stacks
