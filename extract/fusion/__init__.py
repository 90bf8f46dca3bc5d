"""From an e-graph to priced kernels and a plan, for any target. All is private."""
