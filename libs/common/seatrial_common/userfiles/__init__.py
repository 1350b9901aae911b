"""Reads the files that users write, as editors and spreadsheets save them."""
