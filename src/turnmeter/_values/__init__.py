"""Frozen values, and native values read by shape. Nothing here has state, but for `Recent`."""
