"""Each module defines `command`, and imports what is slow inside it to keep --help quick."""
