"""Records calls, and replays them so that a new process resumes without repeating any."""
