"""The ops, declared: their names, their arguments, and the expressions that they stand for."""
