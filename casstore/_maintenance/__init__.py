"""Work on whole runs and stores. It returns reports and never prints."""
