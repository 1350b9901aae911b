"""From battles to ratings, and from ratings to who leaves."""
