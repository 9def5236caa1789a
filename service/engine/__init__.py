"""How a plan runs: blocks, threads, admission and the cluster. No HTTP."""
