"""What is found once for a whole stack: intensity range, noise, exposure and alignment."""
