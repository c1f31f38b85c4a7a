"""The home's layout and its three config files."""
