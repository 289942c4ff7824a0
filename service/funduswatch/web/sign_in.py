"""Signing in and out, with an account or with the site's token."""

import hashlib
import hmac
import math
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from urllib.parse import quote, urlencode

from flask import Flask, abort, g, redirect, render_template, request, session
from flask.sessions import SecureCookieSessionInterface
from flask.typing import ResponseReturnValue
from flask_login import LoginManager, login_user
from flask_login import current_user as _current_user
from flask_wtf.csrf import CSRFError, CSRFProtect
from werkzeug import Response

from funduswatch.store import accounts
from funduswatch.store.accounts import ANONYMOUS, TOKEN, Account
from funduswatch.store.database import Database
from funduswatch.store.page_state import PageState
from funduswatch.web.recorder import Recorder

_TOKEN_KEPT = timedelta(days=30)
_BROWSER_KNOWN_FOR = timedelta(days=365)
_ACCOUNTS_KNOWN_TO_A_BROWSER = 50
_NOT_SAVED = "Nothing was saved, because you are not signed in. Sign in, and do it again."


@dataclass(frozen=True)
class SignIn:
    """One account in one browser: what Flask-Login calls a user."""

    id: str
    account: Account
    is_authenticated = is_active = True

    def get_id(self) -> str:
        return self.id


def current_account() -> Account | None:
    """The account that this request is signed in with."""
    return _current_user.account if _current_user.is_authenticated else None


def current_reader() -> tuple[str, str]:
    """This request's actor for the history, and a text that tells its sign-in from others."""
    if account := current_account():
        return account.name, _current_user.id
    actor = TOKEN if g.get("has_token") else ANONYMOUS
    return actor, actor


def this_address() -> str:
    """The path and query to come back to after signing in, without any token."""
    if request.endpoint == "sign_in" or "next" in request.form:
        return local_address(request.values.get("next", "/"))
    if request.method == "POST" and "token" not in request.form:
        return "/"
    query = urlencode([pair for pair in request.args.items(multi=True) if pair[0] != "token"])
    return local_address(quote(request.path) + (f"?{query}" if query else ""))


def local_address(address: str) -> str:
    """An address that stays on this site. Two slashes, or a backslash, would lead to another."""
    return "/" + quote(address.lstrip("/"), safe="/?&=%+")


class _Sessions(SecureCookieSessionInterface):
    def get_cookie_secure(self, app: Flask) -> bool:
        """One page can be reached both through a proxy with TLS and on this machine without."""
        return request.is_secure


class Gate:
    """Lets accounts do everything, and the token, or anybody if `token` is None, only read."""

    def __init__(
        self,
        database: Database,
        state: PageState,
        recorder: Recorder,
        token: str | None,
        now: Callable[[], datetime],
    ) -> None:
        self._database, self._state, self._recorder = database, state, recorder
        self._token, self._now = token, now
        self._key = accounts.site_key(database.layout)
        # Browsers send a cookie to every port of a host, so each site's have their own names.
        self._token_cookie = f"funduswatch_{hashlib.sha256((token or '').encode()).hexdigest()[:8]}"
        self._known_cookie = f"funduswatch_{database.site_tag}_known"

    def protect(self, app: Flask) -> None:
        """Put every route of the app, present and future, behind the sign-in."""
        # A new token gives a new key, and so signs everybody out.
        app.secret_key = self._signed(f"cookies {self._token}")
        app.session_interface = _Sessions()
        app.config.update(
            SESSION_COOKIE_NAME=f"funduswatch_{self._database.site_tag}_session",
            SESSION_COOKIE_SAMESITE="Lax",
            SESSION_PROTECTION=None,
            # `_check` calls it, after it has seen who asks.
            WTF_CSRF_CHECK_DEFAULT=False,
            # A form lasts as long as its sign-in.
            WTF_CSRF_TIME_LIMIT=None,
            # That check needs a Referer header, which our Referrer-Policy withholds.
            WTF_CSRF_SSL_STRICT=False,
        )
        self._csrf = CSRFProtect(app)
        LoginManager(app, add_context_processor=False).user_loader(self._load)
        app.before_request(self._check)
        app.add_url_rule("/sign-in", "sign_in", self._sign_in, methods=["GET", "POST"])
        app.add_url_rule("/sign-out", "sign_out", self._sign_out, methods=["POST"])
        app.jinja_env.globals.update(current_account=current_account, this_address=this_address)

    def _check(self) -> ResponseReturnValue | None:
        if request.endpoint == "static":
            return None
        # The form's token counts even if the address still holds an old one.
        offered = [*request.form.getlist("token"), *request.args.getlist("token")]
        if any(map(self._is_token, offered)):
            return self._admit_token()
        bearer = request.authorization.token if request.authorization else None
        g.has_token = any(map(self._is_token, (request.cookies.get(self._token_cookie), bearer)))
        is_reading = request.method in ("GET", "HEAD", "OPTIONS")
        may_read = current_account() or g.has_token or self._token is None
        if not is_reading and request.headers.get("Sec-Fetch-Site") == "cross-site":
            # It comes without cookies, so the sign-in form would start a session over the real one.
            abort(400, "The form comes from another site.")
        if "token" in request.form:
            return self._form("That token is not right.")
        if offered and not may_read:
            return self._form("That link is out of date. Ask your administrator for a new one.")
        if request.endpoint not in ("sign_in", "sign_out"):
            if is_reading and not may_read:
                return self._form()
            if not is_reading and not current_account():
                return self._form(_NOT_SAVED)
        try:
            self._csrf.protect()
        except CSRFError:
            if request.endpoint == "sign_in":
                return self._form("The form had expired, or cookies are off. Try again.", 400)
            raise CSRFError(
                "Nothing was done, because the form is from an earlier sign-in or another site. "
                "Open the page again."
            ) from None
        return None

    def _admit_token(self) -> Response:
        self._recorder.record("signed_in", TOKEN)
        # This also takes the token out of the address bar.
        response = redirect(this_address(), 303)
        _set_cookie(response, self._token_cookie, str(self._token), _TOKEN_KEPT)
        return response

    def _sign_in(self) -> ResponseReturnValue:
        if request.method != "POST":
            return self._form(code=200)
        name = accounts.account_name(request.form.get("name", ""))
        with self._database.read() as connection:
            account = accounts.find_account(connection, name)
        # A browser that has signed in to the account before has a count of its own, so guesses from
        # elsewhere do not keep its user out. A new password starts both counts afresh.
        mark = self._signed(f"known {name}")[:16]
        marks = request.cookies.get(self._known_cookie, "").split(".")
        guesses = self._signed(f"guesses {name} {account and account.stamp} {mark in marks}")
        if wait := math.ceil(self._state.count_guess(guesses, self._now())):
            seconds = "a second" if wait == 1 else f"{wait} seconds"
            page, code, _ = self._form(f"Too many wrong passwords. Try again in {seconds}.", 429)
            return page, code, {"Retry-After": str(wait)}
        is_right = accounts.is_password(account, self._key, request.form.get("password", ""))
        if not (account and is_right):
            # An unknown name is not recorded: it may be a password in the wrong field.
            if account:
                self._recorder.record("sign_in_failed", name)
            return self._form("That name or password is not right.")
        self._state.forget_guesses(guesses)
        self._end_session()
        self._recorder.record("signed_in", name)
        login_user(SignIn(self._state.start_sign_in(name, account.stamp, self._now()), account))
        response = redirect(this_address(), 303)
        marks = [mark, *(other for other in marks if other and other != mark)]
        known = ".".join(marks[:_ACCOUNTS_KNOWN_TO_A_BROWSER])
        _set_cookie(response, self._known_cookie, known, _BROWSER_KNOWN_FOR)
        return response

    def _sign_out(self) -> Response:
        self._end_session()
        response = redirect("/", 303)
        response.delete_cookie(self._token_cookie)
        return response

    def _end_session(self) -> None:
        if account := current_account():
            self._state.end_sign_in(_current_user.id)
            self._recorder.record("signed_out", account.name)
        session.clear()

    def _load(self, sign_in_id: str) -> SignIn | None:
        if not (found := self._state.read_sign_in(sign_in_id, self._now())):
            return None
        name, stamp = found
        with self._database.read() as connection:
            account = accounts.find_account(connection, name)
        return SignIn(sign_in_id, account) if account and account.stamp == stamp else None

    def _form(self, mistake: str | None = None, code: int = 401) -> tuple[str, int, dict[str, str]]:
        with self._database.read() as connection:
            has_accounts = bool(accounts.list_accounts(connection))
        page = render_template(
            "sign_in.html",
            mistake=mistake,
            has_accounts=has_accounts,
            asks_token=self._token is not None and not g.has_token,
        )
        return page, code, {"WWW-Authenticate": "Bearer"} if code == 401 else {}

    def _is_token(self, offered: str | None) -> bool:
        if self._token is None or offered is None:
            return False
        return hmac.compare_digest(offered.strip().encode(), self._token.encode())

    def _signed(self, text: str) -> str:
        return hmac.new(self._key, text.encode(), "sha256").hexdigest()


def _set_cookie(response: Response, name: str, value: str, kept: timedelta) -> None:
    response.set_cookie(name, value, kept, secure=request.is_secure, httponly=True, samesite="Lax")
