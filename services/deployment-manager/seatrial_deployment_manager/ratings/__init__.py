"""Rates the models from battles and thumbs, and retires those that the rules no longer want deployed."""
