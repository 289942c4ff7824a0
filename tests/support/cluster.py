"""A real dask scheduler and workers on loopback, with mutual TLS from a throw-away authority."""

import datetime
import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


def write_certificates(folder):
    """ca.pem, and node.pem with node.key, which it signed. Returns the settings that name them."""
    folder.mkdir(parents=True, exist_ok=True)
    keys = {name: ec.generate_private_key(ec.SECP256R1()) for name in ("ca", "node")}
    names = {name: x509.Name.from_rfc4514_string(f"CN={name}") for name in keys}
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    for name, key in keys.items():
        is_ca = name == "ca"
        usage = x509.KeyUsage(True, False, False, False, False, is_ca, is_ca, False, False)
        authority = x509.AuthorityKeyIdentifier.from_issuer_public_key(keys["ca"].public_key())
        certificate = (
            x509.CertificateBuilder(
                names["ca"], names[name], key.public_key(), 1 + is_ca, now - day, now + day
            )
            .add_extension(x509.BasicConstraints(is_ca, None), critical=True)
            .add_extension(usage, critical=True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
            .add_extension(authority, critical=False)
            .sign(keys["ca"], hashes.SHA256())
        )
        (folder / f"{name}.pem").write_bytes(certificate.public_bytes(serialization.Encoding.PEM))
    plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    (folder / "node.key").write_bytes(
        keys["node"].private_bytes(serialization.Encoding.PEM, *plain)
    )
    return {
        "cluster_ca_file": folder / "ca.pem",
        "cluster_cert_file": folder / "node.pem",
        "cluster_key_file": folder / "node.key",
    }


class Cluster:
    """Started by the commands that docs/cluster.md gives."""

    def __init__(self, folder):
        self.folder = folder
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.address = f"tls://127.0.0.1:{self.port}"
        self.settings = {"cluster_scheduler": self.address, **write_certificates(folder)}
        self.log = folder / "dask.log"
        self._processes = []

    def start_scheduler(self):
        return self._start("scheduler", "--port", str(self.port))

    def start_worker(self, *, preload="", nanny=False):
        """`preload` is Python that the worker runs first."""
        words = ["--nthreads", "1", "--nanny" if nanny else "--no-nanny"]
        if preload:
            script = self.folder / f"preload_{len(self._processes)}.py"
            script.write_text(preload)
            words += ["--preload", str(script)]
        return self._start("worker", self.address, *words)

    def kill(self, process):
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        self._processes.remove(process)

    def close(self):
        for process in list(self._processes):
            self.kill(process)

    def _start(self, *words):
        shared = "--protocol tls --tls-ca-file ca.pem --tls-cert node.pem --tls-key node.key"
        shared += " --host 127.0.0.1 --no-dashboard --dashboard-address 127.0.0.1:0"
        with self.log.open("ab") as log:
            process = subprocess.Popen(
                [sys.executable, "-m", "dask", *words, *shared.split()],
                cwd=self.folder,
                env=os.environ | {"DASK_TEMPORARY_DIRECTORY": str(self.folder)},
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._processes.append(process)
        return process
