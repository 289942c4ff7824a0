"""What stands before every page: a known host name, the sign-in, and the record of looks."""

import re
from collections.abc import Callable
from datetime import datetime

from flask import Flask, abort, request
from werkzeug import Response

from funduswatch.core.errors import RefusedError, StoreUnavailableError
from funduswatch.core.settings import Settings
from funduswatch.store.database import Database
from funduswatch.store.layout import Layout
from funduswatch.store.page_state import PageState, read_secret, running_page
from funduswatch.web.recorder import Recorder
from funduswatch.web.sign_in import Gate, current_reader

_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "[::1]")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    # Shared computers must not keep patients' images in their caches.
    "Cache-Control": "no-store",
}


def site_token(settings: Settings) -> str:
    """The token in the state folder, which is made on first use."""
    return read_secret(Layout(settings.state), settings.review_token_file)


def sign_in_link(settings: Settings, port: int | None = None, with_token: bool = True) -> str:
    """The page's address for a browser on this machine, by default with the site's token.

    Without `port` it is the address of the page that is running, or else that of the settings.
    """
    address = settings.review_address
    if port is None:
        address, port = running_page(Layout(settings.state)) or (address, settings.review_port)
    if not port:
        raise RefusedError("The page is not running, and gets its port only when it starts.")
    if address in ("0.0.0.0", "::"):
        address = "localhost"
    host = f"[{address}]" if ":" in address else address
    show = with_token and settings.review_needs_token
    return f"http://{host}:{port}/{f'?token={site_token(settings)}' if show else ''}"


def guard(app: Flask, settings: Settings, database: Database, now: Callable[[], datetime]) -> None:
    """Put every route of the app, present and future, behind the checks."""
    named = (*_LOOPBACK_NAMES, settings.review_address, *settings.review_hosts)
    hosts = set(map(_host_name, named))
    state = PageState(database.layout)
    recorder = Recorder(database, state, now)

    @app.before_request
    def check_host() -> None:
        # Otherwise any web site could point its own name at this machine and read the page.
        if _host_name(request.headers.get("Host", "")) not in hosts:
            abort(400, "The page is not served under this name. Add it to `review_hosts`.")

    @app.after_request
    def add_headers(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response

    @app.after_request
    def record_looks(response: Response) -> Response:
        is_shown = request.method in ("GET", "HEAD") and response.status_code in (200, 206)
        if not is_shown or str(request.endpoint).endswith("thumbnail"):
            return response
        try:
            for key, run_id in (request.view_args or {}).items():
                if key in ("run_id", "other_run_id"):
                    recorder.look(*current_reader(), run_id)
        except StoreUnavailableError as error:
            # What cannot be recorded is not shown.
            return app.make_response(app.handle_user_exception(error))
        return response

    token = site_token(settings) if settings.review_needs_token else None
    Gate(database, state, recorder, token, now).protect(app)


def _host_name(host: str) -> str:
    return re.sub(r":\d+$", "", host.lower())
