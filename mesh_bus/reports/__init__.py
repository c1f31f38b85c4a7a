"""The views. Nothing here changes a memo."""
