"""Who may see the page: a known host name, and the site's token."""

import hashlib
import hmac
import re
import secrets
from contextlib import suppress
from datetime import timedelta
from urllib.parse import quote

from flask import Flask, abort, redirect, render_template, request
from flask.typing import ResponseReturnValue
from werkzeug import Response

from funduswatch.core.durable import write_synced
from funduswatch.core.errors import RefusedError
from funduswatch.core.settings import Settings
from funduswatch.store.layout import Layout

_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "[::1]")
_SIGNED_IN_FOR = timedelta(days=30)
_MIN_TOKEN_CHARACTERS = 16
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
    path, layout = settings.review_token_file, Layout(settings.state)
    if not path.exists():
        layout.make_folder(path.parent)
        with suppress(FileExistsError):
            write_synced(path, f"{secrets.token_hex(16)}\n".encode())
            layout.hand_over(path)
    token = path.read_text().strip()
    if len(token) < _MIN_TOKEN_CHARACTERS:
        raise RefusedError(f"The token in {path} is too short. Delete the file to get a new one.")
    return token


def sign_in_link(settings: Settings, port: int, with_token: bool = True) -> str:
    """The page's address for a browser on this machine, by default with the site's token."""
    address = settings.review_address
    host = (
        "localhost"
        if address in ("0.0.0.0", "::")
        else f"[{address}]"
        if ":" in address
        else address
    )
    show = with_token and settings.review_needs_token
    return f"http://{host}:{port}/{f'?token={site_token(settings)}' if show else ''}"


def guard(app: Flask, settings: Settings) -> None:
    """Put every route of the app, present and future, behind the checks."""
    named = (*_LOOPBACK_NAMES, settings.review_address, *settings.review_hosts)
    hosts = set(map(_host_name, named))

    @app.before_request
    def check_host() -> None:
        # Otherwise any web site could point its own name at this machine and read the page.
        if _host_name(request.headers.get("Host", "")) not in hosts:
            abort(400, "The page is not served under this name. Add it to `review_hosts`.")

    @app.after_request
    def add_headers(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response

    if settings.review_needs_token:
        _require_token(app, site_token(settings))


def _require_token(app: Flask, token: str) -> None:
    # Browsers send a cookie to every port of a host, so each site's has its own name.
    cookie = f"funduswatch_{hashlib.sha256(token.encode()).hexdigest()[:8]}"

    def is_token(offered: str | None) -> bool:
        return hmac.compare_digest((offered or "").strip().encode(), token.encode())

    @app.before_request
    def check_token() -> ResponseReturnValue | None:
        if request.endpoint in ("static", "sign_out"):
            return None
        offered = request.values.get("token")
        if is_token(offered):
            # This takes the token out of the address bar. Two slashes would lead to another site.
            response = redirect(f"/{quote(request.path.lstrip('/'))}", 303)
            response.set_cookie(
                cookie,
                token,
                _SIGNED_IN_FOR,
                secure=request.is_secure,
                httponly=True,
                samesite="Lax",
            )
            return response
        bearer = request.authorization.token if request.authorization else None
        if is_token(request.cookies.get(cookie)) or is_token(bearer):
            return None
        page = render_template("sign_in.html", is_wrong=offered is not None)
        return page, 401, {"WWW-Authenticate": "Bearer"}

    @app.post("/sign-out")
    def sign_out() -> Response:
        response = redirect("/", 303)
        response.delete_cookie(cookie)
        return response


def _host_name(host: str) -> str:
    return re.sub(r":\d+$", "", host.lower())
