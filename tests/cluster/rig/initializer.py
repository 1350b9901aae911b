"""A stand-in for KServe's storage initializer. As that does, it fetches whatever begins with the prefix."""

import os
import sys
from pathlib import Path

import boto3

if __name__ == "__main__":
    endpoint, region, uri, folder = sys.argv[1:]
    keys = {name.lower(): os.environ[name] for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")}
    s3 = boto3.client("s3", region, endpoint_url=endpoint, **keys)
    bucket, _, prefix = uri.removeprefix("s3://").partition("/")
    found = s3.list_objects_v2(Bucket=bucket, Prefix=prefix).get("Contents") or sys.exit(f"No model found in {uri}")
    for each in found:
        s3.download_file(bucket, each["Key"], str(Path(folder) / each["Key"].removeprefix(prefix)))
