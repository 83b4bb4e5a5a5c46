# Lets `pulumi package add` take this repository. See docs/features/languages.md.
runtime:
  name: python
  options:
    virtualenv: .venv
