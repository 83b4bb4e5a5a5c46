"""The types and validation of arguments that several components take. Not public."""
