"""The journal, the state derived from it, and its history in git."""
