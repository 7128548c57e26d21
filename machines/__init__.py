"""Pure decisions. No I/O happens here, and time is always an argument."""
