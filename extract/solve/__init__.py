"""Solvers for DAG extraction with additive costs. All is private."""
