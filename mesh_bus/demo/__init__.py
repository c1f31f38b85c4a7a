"""A scratch mesh and a scripted model, for trying the bus without a key."""
