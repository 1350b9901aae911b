"""The request log: Parquet tables in the bucket, and the stream that carries rows to them."""
