"""Messages to and from files: recordings, backtests and what a replay sends."""
