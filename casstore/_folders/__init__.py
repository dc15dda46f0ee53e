"""Saves folders of files as chunks, and checks them out."""
