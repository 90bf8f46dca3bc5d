"""CUDA generation, the `cuda` back end and its emulator. All is private."""
