"""opserve's implementation. Internal: the public surface is HTTP, the command and the clients."""
