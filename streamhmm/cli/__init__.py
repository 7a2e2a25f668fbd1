"""The command line: a file for each command, with arguments and printing only."""
