"""The `opserve` command."""
