"""The base classes and helpers of the components. Not public."""
