"""Sends requests on to predictors."""
