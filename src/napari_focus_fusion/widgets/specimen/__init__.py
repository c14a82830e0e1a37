"""What the user works on, and how layers show it."""
