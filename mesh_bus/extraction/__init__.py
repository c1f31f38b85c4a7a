"""Turning documents into text and images into small ones. This runs only in a process of its own."""
