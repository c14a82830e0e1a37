"""What the names of files say about their place in a stack."""
