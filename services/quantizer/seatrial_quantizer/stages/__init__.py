"""The service's stages. Nothing here loads torch."""
