"""The web page: views and triggers over the same operations as the command line."""
