"""Integer index expressions, and the accesses that are made of them."""
