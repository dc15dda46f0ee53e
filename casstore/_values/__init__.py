"""Python values to msgpack and back, exactly or not at all."""
