"""`stats` and `diff`: a few fixed questions for every array of a file or a folder."""
