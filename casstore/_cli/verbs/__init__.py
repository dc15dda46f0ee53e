"""One function for each verb. Its docstring and parameters are its help."""
