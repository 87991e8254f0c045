"""The best `k` values of each lane, and where they are."""
