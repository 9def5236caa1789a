"""Starting servers and calling them, for the tests, the benchmarks and the load tests alike."""
