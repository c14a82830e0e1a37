"""Finding the motion between planes, and undoing it."""
