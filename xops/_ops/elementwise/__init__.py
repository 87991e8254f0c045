"""Users' own formulas as ops."""
