"""A computation as data: expressions, the primitives that they are made of, and their gradients."""
