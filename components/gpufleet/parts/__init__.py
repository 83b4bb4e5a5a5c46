"""What the components share. Not public."""
