"""What the daemon serves over HTTP: metrics, health checks and the live page."""
