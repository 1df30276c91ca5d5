"""A real S3-compatible server on loopback, whose objects can be fetched into a folder."""

import base64
import contextlib
import hashlib
import os
import subprocess

from support.gate import PASSWORD, eventually, free_port
from support.programs import listening

KEYS = {"AWS_ACCESS_KEY_ID": "gate", "AWS_SECRET_ACCESS_KEY": PASSWORD}


class Bucket:
    def __init__(self, port, headers):
        self.endpoint = f"http://127.0.0.1:{port}"
        self.place = f"s3://logs/gate?endpoint={self.endpoint}"
        eventually(lambda: self.send("PUT", "", *headers, check=False).returncode == 0)

    def send(self, method, path, *options, check=True):
        login = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", f"gate:{PASSWORD}"]
        command = ["curl", "-sf", *login, *options, "-X", method, f"{self.endpoint}/logs{path}"]
        return subprocess.run(command, capture_output=True, check=check)

    def configure(self, subject, xml):
        checksum = base64.b64encode(hashlib.md5(xml.encode()).digest()).decode()
        body = ["-H", f"content-md5: {checksum}", "--data-binary", xml]
        digest = hashlib.sha256(xml.encode()).hexdigest()
        self.send("PUT", f"?{subject}=", *body, "-H", f"x-amz-content-sha256: {digest}")

    def role_credentials(self):
        """The answer of the server's own STS."""
        login = ["--aws-sigv4", "aws:amz:us-east-1:sts", "--user", f"gate:{PASSWORD}"]
        form = ["-d", "Action=AssumeRole&Version=2011-06-15"]
        return subprocess.check_output(["curl", "-sf", *login, *form, f"{self.endpoint}/"])

    def versions(self):
        return self.send("GET", "?versions=").stdout.count(b"<Version>")

    def names(self):
        listed = self.send("GET", "").stdout.decode().split("<Key>")[1:]
        return [part.split("<")[0] for part in listed]

    def fetch(self, folder):
        folder.mkdir()
        for name in self.names():
            (folder / name.split("/")[-1]).write_bytes(self.send("GET", f"/{name}").stdout)
        return folder


@contextlib.contextmanager
def bucket(folder, lockable=False):
    port = free_port()
    env = {"PATH": os.environ["PATH"], "HOME": str(folder), "MINIO_UPDATE": "off"}
    env |= {"MINIO_ROOT_USER": "gate", "MINIO_ROOT_PASSWORD": PASSWORD, "MINIO_BROWSER": "off"}
    command = ["minio", "server", "--quiet", "--address", f"127.0.0.1:{port}", folder / "minio"]
    with listening(port, *command, env=env, stdout=subprocess.DEVNULL):
        yield Bucket(port, ["-H", "x-amz-bucket-object-lock-enabled: true"] if lockable else [])
