"""A node's own files and git repo."""
