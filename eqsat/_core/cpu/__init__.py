"""How a kernel runs on a CPU: its loops, and their schedule."""
