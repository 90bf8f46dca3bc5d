"""Relates plans and e-graphs to the user's program. Start at `plans.py` and `labels.py`."""
