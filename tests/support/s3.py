"""An S3 server on loopback."""

import subprocess
import sys
from contextlib import contextmanager

import boto3

from tests.support.machine import free_port, wait_for_port

SECRET = "s3-s3cret"


@contextmanager
def s3_server():
    """Yield the `[lake]` section of a lake in a new bucket, but for its prefix: `{prefix}`."""
    port = free_port()
    endpoint = f"http://127.0.0.1:{port}"
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            wait_for_port(port)
            boto3.client(
                "s3",
                endpoint_url=endpoint,
                region_name="us-east-1",
                aws_access_key_id="test",
                aws_secret_access_key=SECRET,
            ).create_bucket(Bucket="plant")
            yield (
                '[lake]\npath = "s3a://plant/{prefix}"\nlanding = "landing"\n'
                f'[lake.s3]\nendpoint = "{endpoint}"\naccess_key = "test"\n'
                f'secret_key = "{SECRET}"\n'
            )
        finally:
            server.terminate()
