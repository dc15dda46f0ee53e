"""Cuts the power at each moment of a real workload: `python -m bench.power_loss`.

`tracing` records the system calls of `workload`. `disk` rebuilds what a disk could hold after any
of them, and `checks` holds each such image to what had been acknowledged by then.
"""
