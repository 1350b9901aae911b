"""Calls the providers of hosted models. No other service has their keys."""
