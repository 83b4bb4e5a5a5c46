"""Serves the components to programs in other languages. A Python program never loads it."""
