"""The hooks in HTTP libraries. `base` has what they share, and each other module what is particular to its library."""
