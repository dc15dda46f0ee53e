"""What people are shown of a store, as plain data. The command line and the viewer both use it."""
