"""What a session can see, and the one place that starts processes."""
