"""Patches, dictionary learning (CNDL) and the CNNSR solver."""
