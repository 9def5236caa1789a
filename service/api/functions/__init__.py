"""A team's own functions: the file that --functions names, and its checks."""
