"""The model file, and the networks and formats of other libraries."""
