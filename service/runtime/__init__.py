"""What requests share, and the claim of each on it: memory, threads and time."""
