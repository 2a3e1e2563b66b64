"""The operations that programs and several layers share, each beside the code that adds it."""
