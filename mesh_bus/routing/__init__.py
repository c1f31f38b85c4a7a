"""Who gets a memo. Pure: no file is read or written here."""
