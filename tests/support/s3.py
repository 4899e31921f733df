"""MinIO on loopback, or the server whose script $S3_SERVER names, and buckets on it."""

import contextlib
import os
import subprocess
import uuid
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import boto3
from botocore.config import Config

from support import ROOT

# The keys that scripts/s3-server sets.
CREDENTIALS = {"AWS_ACCESS_KEY_ID": "ckptfs", "AWS_SECRET_ACCESS_KEY": "ckptfs-secret"}
KMS_KEY = "loopback"


def s3_client(endpoint: str) -> Any:
    return boto3.client(
        "s3",
        endpoint_url=endpoint,
        region_name="us-east-1",
        aws_access_key_id=CREDENTIALS["AWS_ACCESS_KEY_ID"],
        aws_secret_access_key=CREDENTIALS["AWS_SECRET_ACCESS_KEY"],
        config=Config(
            proxies={},
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        ),
    )


@dataclass
class Bucket:
    """Its methods talk straight to the server, so that a proxy counts only what ckptfs asks for."""

    client: Any
    name: str

    def url(self, prefix: str = "") -> str:
        return f"s3://{self.name}/{prefix}".removesuffix("/")

    def put(self, key: str, data: bytes) -> None:
        self.client.put_object(Bucket=self.name, Key=key, Body=data)

    def put_many(self, objects: Mapping[str, bytes]) -> None:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(self.put, objects.keys(), objects.values()))

    def get(self, key: str) -> bytes:
        return bytes(self.client.get_object(Bucket=self.name, Key=key)["Body"].read())

    def delete(self, key: str) -> None:
        self.client.delete_object(Bucket=self.name, Key=key)

    def keys(self, prefix: str = "") -> list[str]:
        pages = self.client.get_paginator("list_objects_v2")
        return [
            entry["Key"]
            for page in pages.paginate(Bucket=self.name, Prefix=prefix)
            for entry in page.get("Contents", [])
        ]

    def upload(self, folder: Path, prefix: str = "") -> str:
        """Copy what `folder` holds to `prefix`, and return that as a source for ckptfs."""
        for path in sorted(folder.rglob("*")):
            key = f"{prefix}/{path.relative_to(folder)}".removeprefix("/")
            if path.is_file():
                self.client.upload_file(str(path), self.name, key)
            elif path.is_dir() and not any(path.iterdir()):
                self.put(f"{key}/", b"")
        return self.url(prefix)


@dataclass
class S3Server:
    endpoint: str
    client: Any

    def bucket(self, name: str | None = None) -> Bucket:
        """The bucket of that name, made if need be; with no name, a new one."""
        name = name or f"test-{uuid.uuid4().hex[:12]}"
        with contextlib.suppress(self.client.exceptions.BucketAlreadyOwnedByYou):
            self.client.create_bucket(Bucket=name)
        return Bucket(self.client, name)


@contextlib.contextmanager
def announced_server(script: str, data: Path) -> Iterator[str]:
    """Run one of the servers in scripts/, and yield the address that it prints when ready."""
    command = [ROOT / "scripts" / script, data]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            address = process.stdout.readline().strip()
            if not address:
                raise RuntimeError(f"scripts/{script} ended with status {process.wait()}")
            yield address
        finally:
            process.terminate()


@contextlib.contextmanager
def s3_server(data: Path) -> Iterator[S3Server]:
    with announced_server(os.environ.get("S3_SERVER", "s3-server"), data) as endpoint:
        yield S3Server(endpoint, s3_client(endpoint))
