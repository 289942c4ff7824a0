"""The sd_notify protocol: datagrams of KEY=value lines to the socket that systemd names."""

import os
import socket

from funduswatch.logs import get_logger

log = get_logger()


class Notifier:
    """Does nothing outside systemd."""

    def __init__(self) -> None:
        # Taken out of the environment, so that no worker can speak for the service.
        address = os.environ.pop("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        watchdog_seconds = int(os.environ.get("WATCHDOG_USEC") or 0) / 1e6
        self.watchdog_period_seconds = watchdog_seconds / 3 or None

    def send(self, **fields: str | int) -> None:
        if not self._address:
            return
        lines = (f"{key.upper()}={' '.join(str(value).split())}" for key, value in fields.items())
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                channel.settimeout(1)
                channel.sendto("\n".join(lines).encode(errors="replace"), self._address)
        except OSError as error:
            log.warning("cannot notify systemd", error=error)
