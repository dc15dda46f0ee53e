"""Every stored byte is defined here, and specified in docs/format.md."""
