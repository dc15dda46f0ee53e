"""Saving and restoring encoded values: matching, chunking, manifests and segments."""
