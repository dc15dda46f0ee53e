"""Recordings that the first release left half-done, with arguments whose identity rules changed.

The files in `stored/` may never change, and the stored classes name `jobs`, so it cannot move.
"""

from pathlib import Path

STORED = Path(__file__).parent / "stored"
