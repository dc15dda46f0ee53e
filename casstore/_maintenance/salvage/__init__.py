"""Writes a clean store with all of a damaged one that still proves itself."""

from .store import remains_in, remains_of, salvage, salvage_engine

__all__ = ["remains_in", "remains_of", "salvage", "salvage_engine"]
