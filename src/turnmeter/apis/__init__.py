"""The usage objects of model APIs and frameworks. Each is imported when its name is first used."""
