"""Benchmarks at ten times the size, and of hard cases."""
