"""The text front end of every engine: it formats and truncates prompts, and parses and ranks replies."""
