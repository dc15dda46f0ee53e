"""Benchmarks. Each is run as a module, and writes its results under bench/out/."""
