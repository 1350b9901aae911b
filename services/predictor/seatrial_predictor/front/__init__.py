"""Everything about text: formatting, truncation, stop words and ranking. It is the same over every engine."""
