"""Where Python runs signal handlers, for tests that interrupt code through `sys.setprofile`."""


def may_handle_signal(event, function):
    """From 3.14, `with` reports its call of a lock's `__enter__`. 3.15 runs no handler there."""
    return event == "call" or (event == "c_return" and function.__name__ != "__enter__")
