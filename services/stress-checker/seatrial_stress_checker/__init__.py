"""Sends real requests to a newly deployed model, and decides whether it is fit to serve users."""
