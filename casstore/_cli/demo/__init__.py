"""The demo: an agent in a child process, and the outside world that it calls."""
