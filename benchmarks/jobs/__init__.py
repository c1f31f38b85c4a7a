"""Real jobs with hidden checks of their outcome, and lazy runs that the review must stop."""
