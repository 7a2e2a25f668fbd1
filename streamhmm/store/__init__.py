"""The SQLite store in `state_dir`, and how earlier formats are brought up to date."""
