"""One module for each group of commands. Whatever is slow to import is imported when a command runs."""
