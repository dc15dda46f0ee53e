"""Every stored byte is defined here, and specified in docs/internals/format.md."""
