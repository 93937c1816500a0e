"""Takes etcd's data from `cleat restore cluster`, on the API's port, before this server's API server starts.

usage: receive_backup.py [VOLUME_ID]

  GET /waiting       tells this program from an API server.
  GET /backups/NAME  sends an encrypted backup from that Cinder volume. Only the operator has its key.
  PUT /database      stores a gzipped database as etcd's, and ends the program.

A client needs a certificate of etcd's authority, so no kubelet or pod gets past the handshake.
"""

import contextlib
import gzip
import os
import re
import shutil
import ssl
import subprocess
import sys
import tempfile
import threading
import time
import zlib
from collections.abc import Iterator
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PORT = 6443
PKI = Path("/etc/kubernetes/pki")
DATABASE = Path("/var/lib/etcd/member/snap/db")
DISKS = Path("/dev/disk/by-id")
# A virtio disk's serial holds this much of its volume's ID.
SERIAL_LENGTH = 20
DISK_SECONDS = 30
BLOCK = 1 << 20
# Two uploads at once would write the same file.
STORING = threading.Lock()


def await_disk(volume: str) -> Path:
    """A disk shows a moment after Nova has attached its volume."""
    for _ in range(DISK_SECONDS):
        for disk in DISKS.glob(f"*{volume[:SERIAL_LENGTH]}*"):
            return disk
        time.sleep(1)
    raise OSError(f"no disk has the serial of volume {volume}")


@contextlib.contextmanager
def mounted(volume: str) -> Iterator[Path]:
    disk = await_disk(volume)
    folder = Path(tempfile.mkdtemp())
    mount = subprocess.run(["mount", "-o", "ro", disk, folder], capture_output=True, text=True, check=False)
    if mount.returncode:
        raise OSError(mount.stderr.strip())
    try:
        yield folder
    finally:
        subprocess.run(["umount", folder], check=False)


class Handler(BaseHTTPRequestHandler):
    volume = ""
    timeout = 120

    def do_GET(self) -> None:
        name = re.fullmatch(r"/backups/(\w[\w.-]*)", self.path)
        if self.path == "/waiting":
            self.answer(HTTPStatus.OK, "for a backup")
        elif name and self.volume:
            self.send_backup(name[1])
        else:
            self.answer(HTTPStatus.NOT_FOUND, "there is no such backup")

    def send_backup(self, name: str) -> None:
        with contextlib.ExitStack() as stack:
            try:
                folder = stack.enter_context(mounted(self.volume))
                backup = stack.enter_context((folder / name).open("rb"))
            except OSError as error:
                self.answer(HTTPStatus.INTERNAL_SERVER_ERROR, str(error))
                return
            self.send_response(HTTPStatus.OK)
            self.send_header("Content-Length", str(os.fstat(backup.fileno()).st_size))
            self.end_headers()
            shutil.copyfileobj(backup, self.wfile, BLOCK)

    def do_PUT(self) -> None:
        if self.path != "/database":
            self.answer(HTTPStatus.NOT_FOUND, "only /database can be stored")
            return

        with STORING:
            try:
                self.store_database()
            except (OSError, EOFError, zlib.error) as error:
                self.answer(HTTPStatus.INTERNAL_SERVER_ERROR, f"the database was not stored: {error}")
                return
            try:
                self.answer(HTTPStatus.OK, "stored")
            finally:
                self.server.shutdown()

    def store_database(self) -> None:
        """Leaves the whole database or none. gzip's checksum shows that all of it has arrived."""
        DATABASE.parent.mkdir(parents=True, exist_ok=True)
        draft = DATABASE.with_name("draft")
        with tempfile.TemporaryFile(dir=DATABASE.parent) as packed, draft.open("wb") as unpacked:
            remaining = int(self.headers["Content-Length"])
            while remaining:
                block = self.rfile.read(min(remaining, BLOCK))
                if not block:
                    raise EOFError("the connection ended early")
                packed.write(block)
                remaining -= len(block)

            packed.seek(0)
            shutil.copyfileobj(gzip.GzipFile(fileobj=packed, mode="rb"), unpacked, BLOCK)
            unpacked.flush()
            os.fsync(unpacked.fileno())
        draft.replace(DATABASE)

    def answer(self, status: HTTPStatus, text: str) -> None:
        body = text.encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        """Keeps the requests off the console."""


class Server(ThreadingHTTPServer):
    def handle_error(self, *_: object) -> None:
        """Ignores the failed handshakes of the load balancer's probes and of the kubelets."""


def main(volume: str = "") -> None:
    os.umask(0o077)
    Handler.volume = volume

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(PKI / "apiserver.crt", PKI / "apiserver.key")
    context.load_verify_locations(PKI / "etcd" / "ca.crt")
    context.verify_mode = ssl.CERT_REQUIRED

    with Server(("", PORT), Handler) as server:
        # Each handshake is left to its own thread, so that a silent client holds up no other.
        server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        print("waiting for the backup, which cleat restore cluster --yes sends", flush=True)
        server.serve_forever()
    print("etcd has the backup's data", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
