"""Utilities that know nothing of graphs or plans."""
