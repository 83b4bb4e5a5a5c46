# Lets `pulumi package add` take this repository. See docs/languages.md.
runtime:
  name: python
  options:
    virtualenv: .venv
