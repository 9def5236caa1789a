"""One module for each format of array file."""
