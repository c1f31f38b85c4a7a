"""Reading, editing and moving memo files."""
