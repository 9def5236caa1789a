"""One module for each family of ops. The registry picks up every `Op` that they define."""
