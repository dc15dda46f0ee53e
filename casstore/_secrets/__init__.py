"""Contracts, sealing and keys: what may be stored, and in what form."""
