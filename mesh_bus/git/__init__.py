"""Running git safely in folders that a session may have written."""
