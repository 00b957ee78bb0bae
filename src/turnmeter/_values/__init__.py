"""Tokens, records, money and their sums, and the reading of native values by their shape."""
