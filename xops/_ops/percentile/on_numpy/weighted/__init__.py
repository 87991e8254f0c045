"""Selection by weight on the host."""
