"""What takes a sort of whole rows: their order, ranks, shares, and other values for each row."""
