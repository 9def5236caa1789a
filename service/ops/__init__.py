"""What is computed: dtypes, arguments, plans and the ops themselves. NumPy and pydantic only."""
