"""A team's own functions: the file that --functions names, its checks, and what callers may see of it."""
