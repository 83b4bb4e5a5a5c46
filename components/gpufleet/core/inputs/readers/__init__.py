"""One reader for each tool that installs charts. Each yields the Helm releases in its input."""
