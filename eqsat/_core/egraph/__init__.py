"""The rule language, saturation and the edge to egglog."""
