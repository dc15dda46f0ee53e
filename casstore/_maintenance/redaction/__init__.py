"""Replaces a text wherever it is stored, and erases its bytes."""
