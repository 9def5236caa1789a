"""Child processes for the libraries that a damaged file can hang, crash or inflate."""
