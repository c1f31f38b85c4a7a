"""From a file to its recipient's inbox, and to the archive. `transitions` is the only writer of a memo's state."""
