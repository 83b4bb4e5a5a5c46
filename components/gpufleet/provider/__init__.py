"""The plugin that serves the components to other languages. A Python program never loads it."""
