"""The compiled core of a network: its memory layout, its kernels and their threads."""
