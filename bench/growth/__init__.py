"""How the time of one operation grows with the number of runs, calls or effects."""
