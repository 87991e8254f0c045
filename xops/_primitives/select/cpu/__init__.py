"""Selection on the host. `driver` takes arrays to one of the `algorithms`, and back."""
