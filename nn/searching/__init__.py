"""Training without gradients: random search and evolution, on a table or a fitness."""
