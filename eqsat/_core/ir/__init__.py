"""Tensor graphs: their types, their ops and what they mean."""
