"""The S3 store. Its calls block, so async code runs them in a thread."""

import hashlib
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import boto3
from boto3.exceptions import Boto3Error
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, ConnectionError, HTTPClientError, IncompleteReadError

from seatrial_common.errors import FinalError, OutageError, PlatformError, SeatrialError
from seatrial_common.settings import StoreSettings

if TYPE_CHECKING:
    from types_boto3_s3 import S3Client


_CONNECTION_ERRORS = (ConnectionError, HTTPClientError, IncompleteReadError)
_PROBE_BYTES = 2**14
"""Garage keeps a smaller object with its metadata, which may have room when its data has none."""
_HASH_CHUNK_BYTES = 16 * 2**20


@dataclass(frozen=True)
class Listed:
    """An object or an unfinished multipart upload, as a listing shows it."""

    uri: str
    size: int
    time: datetime
    upload: str | None = None
    """The id of the upload, if it is unfinished."""


def _split(uri: str) -> tuple[str, str]:
    bucket, _, key = uri.removeprefix("s3://").partition("/")
    return bucket, key


class Store:
    """An S3 client that takes `s3://` URIs and raises Seatrial's typed errors."""

    def __init__(self, settings: StoreSettings, tries: int = 3) -> None:
        self._settings = settings
        self._tries = tries
        self.bucket = settings.s3_bucket
        key = settings.s3_access_key
        secret = settings.s3_secret_key
        self._s3: S3Client = boto3.Session().client(
            "s3",
            endpoint_url=settings.s3_endpoint,
            region_name=settings.s3_region,
            aws_access_key_id=key.get_secret_value() if key else None,
            aws_secret_access_key=secret.get_secret_value() if secret else None,
            config=Config(
                # boto3's own checksums break some S3-compatible stores. The manifest has ours.
                request_checksum_calculation="when_required",
                response_checksum_validation="when_required",
                s3={"addressing_style": "path" if settings.s3_endpoint else "auto"},
                retries={"mode": "standard", "total_max_attempts": tries},
                connect_timeout=5,
            ),
        )

    def uri(self, key: str) -> str:
        return f"s3://{self.bucket}/{key}"

    def ensure_bucket(self, uri: str) -> None:
        bucket = _split(uri)[0]
        region = self._settings.s3_region
        with self._errors(uri):
            try:
                self._s3.head_bucket(Bucket=bucket)
                return
            except ClientError as error:
                if _status(error) != 404:
                    raise
            location: dict[str, Any] = {"CreateBucketConfiguration": {"LocationConstraint": region}}
            try:
                self._s3.create_bucket(Bucket=bucket, **({} if region == "us-east-1" else location))
            except ClientError as error:
                if _status(error) != 409:  # Another worker was first.
                    raise

    def put(self, uri: str, data: bytes) -> None:
        bucket, key = _split(uri)
        with self._errors(uri, writing=True):
            self._s3.put_object(Bucket=bucket, Key=key, Body=data)

    def get(self, uri: str) -> bytes | None:
        bucket, key = _split(uri)
        with self._errors(uri):
            try:
                return self._s3.get_object(Bucket=bucket, Key=key)["Body"].read()
            except ClientError as error:
                if _status(error) == 404:
                    return None
                raise

    def delete(self, uri: str) -> None:
        bucket, key = _split(uri)
        with self._errors(uri), suppress(self._s3.exceptions.NoSuchBucket):
            self._s3.delete_object(Bucket=bucket, Key=key)

    def size(self, uri: str) -> int:
        bucket, key = _split(uri)
        with self._errors(uri):
            return self._s3.head_object(Bucket=bucket, Key=key)["ContentLength"]

    def tag(self, uri: str) -> str:
        """Return the object's ETag, which changes with its content."""
        bucket, key = _split(uri)
        with self._errors(uri):
            return self._s3.head_object(Bucket=bucket, Key=key)["ETag"]

    def read(self, uri: str, start: int, stop: int) -> bytes:
        """Read a range of bytes. A body that breaks off is requested again, which boto3 would not do."""
        bucket, key = _split(uri)
        with self._errors(uri):
            for tries_left in reversed(range(self._tries)):
                body = self._s3.get_object(Bucket=bucket, Key=key, Range=f"bytes={start}-{stop - 1}")["Body"]
                with suppress(*(_CONNECTION_ERRORS if tries_left else ())):
                    return body.read()
        raise AssertionError

    def sha256(self, found: Listed) -> str:
        digest = hashlib.sha256()
        for start in range(0, found.size, _HASH_CHUNK_BYTES):
            digest.update(self.read(found.uri, start, min(found.size, start + _HASH_CHUNK_BYTES)))
        return digest.hexdigest()

    def start_upload(self, uri: str) -> str:
        bucket, key = _split(uri)
        with self._errors(uri, writing=True):
            return self._s3.create_multipart_upload(Bucket=bucket, Key=key)["UploadId"]

    def put_part(self, uri: str, upload: str, number: int, data: bytearray) -> str:
        """Upload one part of a multipart upload, and return its ETag."""
        bucket, key = _split(uri)
        body: Any = data
        with self._errors(uri, writing=True):
            return self._s3.upload_part(Bucket=bucket, Key=key, UploadId=upload, PartNumber=number, Body=body)["ETag"]

    def finish_upload(self, uri: str, upload: str, tags: Sequence[str]) -> None:
        bucket, key = _split(uri)
        parts: Any = {"Parts": [{"ETag": tag, "PartNumber": number} for number, tag in enumerate(tags, 1)]}
        with self._errors(uri, writing=True):
            try:
                self._s3.complete_multipart_upload(Bucket=bucket, Key=key, UploadId=upload, MultipartUpload=parts)
            except ClientError as error:
                if _status(error) != 404 or uri not in self.find(uri):  # A repeat, after an answer that was lost.
                    raise

    def download(self, uri: str, path: Path) -> None:
        with self._errors(uri):
            self._s3.download_file(*_split(uri), str(path))

    def objects(self, prefix: str, limit: int | None = None) -> list[Listed]:
        """List the objects under a prefix, up to `limit` of them."""
        found = self._listing("list_objects_v2", "Contents", prefix, limit)
        return [Listed(uri, each["Size"], each["LastModified"]) for uri, each in found]

    def find(self, prefix: str) -> list[str]:
        """Return the URIs of all objects under a prefix."""
        return [each.uri for each in self.objects(prefix)]

    def objects_and_uploads(self, prefix: str) -> list[Listed]:
        """List the unfinished uploads and the objects under a prefix."""
        uploads = self._listing("list_multipart_uploads", "Uploads", prefix)
        return [Listed(uri, 0, each["Initiated"], each["UploadId"]) for uri, each in uploads] + self.objects(prefix)

    def remove(self, prefix: str, keep: str | tuple[str, ...] | None = None) -> None:
        """Remove the objects and unfinished uploads under a prefix, except the objects under `keep`."""
        for each in self.objects_and_uploads(prefix):
            bucket, key = _split(each.uri)
            with self._errors(each.uri):
                if each.upload:
                    with suppress(self._s3.exceptions.NoSuchUpload):
                        self._s3.abort_multipart_upload(Bucket=bucket, Key=key, UploadId=each.upload)
                elif not (keep and each.uri.startswith(keep)):
                    self._s3.delete_object(Bucket=bucket, Key=key)

    def _listing(self, operation: Any, field: str, prefix: str, limit: int | None = None) -> list[tuple[str, Any]]:
        bucket, key = _split(prefix)
        with self._errors(prefix):
            try:
                arguments = {"Bucket": bucket, "Prefix": key, "PaginationConfig": {"MaxItems": limit}}
                pages: list[Any] = list(self._s3.get_paginator(operation).paginate(**arguments))
            except ClientError as error:
                if _status(error) == 404:
                    return []
                raise
        return [(f"s3://{bucket}/{each['Key']}", each) for page in pages for each in page.get(field, [])]

    @contextmanager
    def _errors(self, uri: str, writing: bool = False) -> Iterator[None]:
        """Turn boto3's errors into typed ones, telling a fault of one object from an outage of the whole store."""
        try:
            yield
        except (Boto3Error, BotoCoreError, ClientError) as raised:
            # A transfer wraps the error that stopped it.
            error = (raised.__context__ or raised) if isinstance(raised, Boto3Error) else raised
            error = getattr(error, "last_exception", error)
            if _may_affect_one_object(error) and self._works_elsewhere(uri, writing):
                message = f"S3 answers for other objects, but not for {uri}: {error}"
                raise PlatformError("object_unavailable", message, "Check the store's log, then redeploy.") from None
            raise _typed_error(uri, error) from None

    def _works_elsewhere(self, uri: str, writing: bool) -> bool:
        """Return whether the same kind of call works on another key. A store that is full still answers reads."""
        probe: Any = {"Bucket": _split(uri)[0], "Key": f"probes/{uuid.uuid4().hex}"}
        try:
            if writing:
                self._s3.put_object(**probe, Body=bytes(_PROBE_BYTES))
                self._s3.delete_object(**probe)
            else:
                self._s3.head_object(**probe)
        except ClientError as error:
            return _status(error) < 500 and _status(error) != 429
        except BotoCoreError:
            return False
        return True


def _status(error: ClientError) -> int:
    return error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)


def _may_affect_one_object(error: BaseException) -> bool:
    """Return whether an error could be specific to one object, as an unreachable host or throttling cannot."""
    if isinstance(error, ClientError):
        return _status(error) >= 500 and error.response.get("Error", {}).get("Code") != "SlowDown"
    return isinstance(error, HTTPClientError | IncompleteReadError)


def _typed_error(uri: str, error: BaseException) -> SeatrialError:
    status = _status(error) if isinstance(error, ClientError) else 0
    if status >= 500 or status == 429 or isinstance(error, _CONNECTION_ERRORS):
        return OutageError("store_unreachable", f"S3 is not answering: {error}", "Check SEATRIAL_S3_ENDPOINT.")
    if status == 404:
        return FinalError("object_missing", f"{uri} is not in the store.", "Redeploy, which makes the artifact again.")
    return PlatformError("store_refused", f"S3 refused {uri}: {error}", "Check the SEATRIAL_S3_* settings.")
