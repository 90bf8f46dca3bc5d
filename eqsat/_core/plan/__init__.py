"""What kernels and library calls compute, and in what order, on any target."""
