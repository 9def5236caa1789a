"""Tensors on disk: uploads, and the array files that are only ever read. Every call here blocks."""
