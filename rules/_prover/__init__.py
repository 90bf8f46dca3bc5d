"""Proves rules with z3. Only `eqsat verify --prove` imports the modules that need it."""
