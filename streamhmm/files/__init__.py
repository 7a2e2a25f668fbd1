"""Users' files: configs, tables and recordings."""
