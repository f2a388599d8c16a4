"""The population of true features, and their posterior given the readings."""
