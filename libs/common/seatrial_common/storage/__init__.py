"""S3, local folders and the disk under them."""
