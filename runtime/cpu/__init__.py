"""The `cpu` back end: LLVM code for this processor, and its threads. All is private."""
