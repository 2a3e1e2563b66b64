"""The function to minimise, as a function of one flat vector of free variables within bounds."""
