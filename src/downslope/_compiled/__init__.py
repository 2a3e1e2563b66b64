"""What compiled kernels stand on: the compilation policy, vector instructions and threads."""
