"""The default method. `decision.py` has its steps, and `constants.py` all its constants."""
