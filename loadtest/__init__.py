"""The load and fault scenarios behind docs/operations.md. They aim only at servers that they start on loopback."""
