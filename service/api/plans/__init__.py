"""Prepared plans: all that can be worked out for a request without its tensors' values, and the cache of them."""
