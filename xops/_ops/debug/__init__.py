"""Guards: ops that look at an array and hand it back."""
