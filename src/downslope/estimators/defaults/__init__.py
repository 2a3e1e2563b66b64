"""What is chosen for the user: recipes, scaling and starting networks."""
