"""The checks that several components share, each beside the rules that it reports."""
