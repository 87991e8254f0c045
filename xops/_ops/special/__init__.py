"""The gamma family. Each function is a formula, its derivatives, and one declaration."""
