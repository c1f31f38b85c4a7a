"""Pulling and pushing the home, so that a phone can answer and send."""
