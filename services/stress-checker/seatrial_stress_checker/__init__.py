"""Sends a new service real requests, and says whether it may meet users."""
