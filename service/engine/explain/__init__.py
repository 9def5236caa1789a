"""What a schedule will read, in figures and in words. Nothing here runs it."""
