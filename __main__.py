"""Runs the program that the stack's config names."""

from stacks import run

run()
