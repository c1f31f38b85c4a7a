"""The journal: its events, the table of holds, the state derived from them, and its history in git."""
