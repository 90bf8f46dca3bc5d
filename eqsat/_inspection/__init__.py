"""Looking into e-graphs, and asking them questions."""
