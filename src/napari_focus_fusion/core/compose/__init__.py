"""The blends: each makes the picture from the planes and the decision."""
