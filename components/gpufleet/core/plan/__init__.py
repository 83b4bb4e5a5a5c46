"""Works out what a release installs for its pools."""
