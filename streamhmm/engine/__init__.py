"""Messages and times in, messages out. No I/O, clock or log."""
