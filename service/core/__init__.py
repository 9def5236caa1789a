"""What every layer imports: errors, names, dtypes, shapes and regions."""
