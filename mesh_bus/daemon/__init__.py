"""The loop, as one step that is handed the time, and all that only the daemon does."""
