"""The caller's function as a search sees it: free variables, bounds, noise and gradients."""
