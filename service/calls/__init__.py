"""What a request can call: any op, by any of its names, or a graph of steps."""
