"""The built-in adapters. Each is imported when its name is first used."""
