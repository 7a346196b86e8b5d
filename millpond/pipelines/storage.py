"""The lake's place in a folder or on S3: its small state files and its format version."""

import io
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import count, takewhile
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

from millpond.core.config.lake import LakeConfig
from millpond.core.errors import SetupError
from millpond.pipelines.tables.schema import Table

FORMAT_VERSION = 1
MARKER = "millpond.json"


class Storage:
    """Files under the lake's root, named by their path from it."""

    def __init__(self, config: LakeConfig) -> None:
        self.config = config
        self.bucket, _, self.prefix = config.path.removeprefix("s3a://").partition("/")

    def url(self, name: str) -> str:
        return f"{self.config.path}/{name}"

    def table_url(self, table: Table) -> str:
        return self.url(table.name.replace(".", "/"))

    def key(self, name: str) -> str:
        """Return a file's key in the bucket."""
        return f"{self.prefix}/{name}".lstrip("/")

    def check_format(self, *, create: bool = False) -> None:
        """Refuse a lake that a later release wrote. With `create`, mark a new one."""
        marker = self.read_state(MARKER)
        if not marker and create:
            self.write_state(MARKER, {"format": FORMAT_VERSION})
        elif marker.get("format", FORMAT_VERSION) > FORMAT_VERSION:
            raise SetupError(
                f"The lake at {self.config.path} has format {marker['format']}, and this release "
                f"reads up to {FORMAT_VERSION}. Upgrade Millpond."
            )

    def read_state(self, name: str) -> dict[str, Any]:
        """Return a JSON state file, which is empty until first written."""
        state: dict[str, Any] = json.loads(self.read(name) or "{}")
        return state

    def write_state(self, name: str, state: dict[str, Any]) -> None:
        self.write(name, json.dumps(state, indent=1).encode())

    def read(self, name: str) -> bytes | None:
        """Return a file's bytes, or None if there is no such file."""
        if not self.config.on_s3:
            path = Path(self.url(name))
            return path.read_bytes() if path.exists() else None
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            return bytes(self.s3.get_object(Bucket=self.bucket, Key=self.key(name))["Body"].read())
        except self.s3.exceptions.NoSuchKey:
            return None
        except (BotoCoreError, ClientError) as error:
            raise SetupError(
                f"Can't reach the lake at {self.config.path}: {error}. Check [lake] and [lake.s3]."
            ) from None

    def write(self, name: str, content: bytes) -> None:
        with self.creating(name) as file:
            file.write(content)

    @contextmanager
    def creating(self, name: str) -> Iterator[IO[bytes]]:
        """Write a file whole or not at all."""
        if self.config.on_s3:
            yield (content := io.BytesIO())
            self.s3.put_object(Bucket=self.bucket, Key=self.key(name), Body=content.getvalue())
            return
        path = Path(self.url(name))
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as scratch:
            draft = Path(scratch, path.name)
            with draft.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)

    def flush_commits(self, table: Table, first: int) -> None:
        """Put a table's commits from this version on safely on disk, which Spark doesn't do."""
        if self.config.on_s3:
            return
        folder = Path(self.table_url(table))
        log = folder / "_delta_log"
        for commit in takewhile(
            Path.exists, (log / f"{number:020}.json" for number in count(first))
        ):
            actions = map(json.loads, commit.read_bytes().splitlines())
            added = [folder / unquote(each["add"]["path"]) for each in actions if "add" in each]
            for path in (*added, folder, commit, log):
                descriptor = os.open(path, os.O_RDONLY)
                os.fsync(descriptor)
                os.close(descriptor)

    def remove_folder(self, name: str) -> None:
        if not self.config.on_s3:
            shutil.rmtree(self.url(name), ignore_errors=True)
            return
        pages = self.s3.get_paginator("list_objects_v2")
        for page in pages.paginate(Bucket=self.bucket, Prefix=f"{self.key(name)}/"):
            if keys := [{"Key": found["Key"]} for found in page.get("Contents", ())]:
                self.s3.delete_objects(Bucket=self.bucket, Delete={"Objects": keys})

    @cached_property
    def s3(self) -> Any:
        import boto3

        return boto3.client(
            "s3",
            endpoint_url=self.config.s3.endpoint,
            region_name=self.config.s3.region,
            **self._keys("aws_access_key_id", "aws_secret_access_key"),
        )

    def delta_options(self) -> dict[str, str]:
        """Return the storage options of the `deltalake` package."""
        if not self.config.on_s3:
            return {}
        endpoint = self.config.s3.endpoint
        return {
            "aws_region": self.config.s3.region,
            **({"aws_endpoint_url": endpoint, "aws_allow_http": "true"} if endpoint else {}),
            **self._keys("aws_access_key_id", "aws_secret_access_key"),
        }

    def spark_settings(self) -> dict[str, str]:
        """Return what Spark needs to reach this bucket, leaving other buckets alone."""
        if not self.config.on_s3:
            return {}
        s3 = self.config.s3
        settings = {"endpoint.region": s3.region, **self._keys("access.key", "secret.key")}
        if s3.endpoint:
            settings |= {"endpoint": s3.endpoint, "path.style.access": "true"}
        if s3.access_key:
            provider = "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider"
            settings["aws.credentials.provider"] = provider
        prefix = f"spark.hadoop.fs.s3a.bucket.{self.bucket}"
        return {
            # Commits by conditional put. Delta's default on S3 lets two drivers lose commits.
            "spark.delta.logStore.s3a.impl": "io.delta.storage.S3LogStore",
            **{f"{prefix}.{name}": value for name, value in settings.items()},
        }

    def _keys(self, access_name: str, secret_name: str) -> dict[str, str]:
        keys = {access_name: self.config.s3.access_key, secret_name: self.config.s3.secret_key}
        return {name: key.get_secret_value() for name, key in keys.items() if key}
