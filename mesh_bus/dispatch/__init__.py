"""From a delivered memo to a finished one: the leash, the start of a session, its settling and the landing."""
