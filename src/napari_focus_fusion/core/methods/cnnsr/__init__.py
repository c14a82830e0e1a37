"""CNNSR: focus from non-negative sparse codes, under our rules or the paper's."""
