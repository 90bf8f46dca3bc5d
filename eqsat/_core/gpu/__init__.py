"""How a kernel runs on a GPU: its schedule, and its vector accesses."""
