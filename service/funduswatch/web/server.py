"""Puts the page together and serves it."""

import signal
import sys
from collections.abc import Callable
from datetime import datetime
from typing import Any

import waitress
from flask import Flask, render_template
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException

from funduswatch.admin import formatting
from funduswatch.core.errors import FunduswatchError, RefusedError, TransientError
from funduswatch.core.logs import get_logger
from funduswatch.core.settings import Settings
from funduswatch.store.database import Database
from funduswatch.store.page_state import listening
from funduswatch.web.access import guard
from funduswatch.web.pages import pages
from funduswatch.web.patient import patient
from funduswatch.web.photograph import photograph
from funduswatch.web.pictures import pictures
from funduswatch.web.sign_off import sign_off

log = get_logger()

# The largest form is a note, in which a character can take twelve bytes.
_MAX_BODY_BYTES = 65536
# Enough that a few requests which wait, for the write lock or the decoder, hold up no others.
_THREADS = 12


def create_app(
    settings: Settings,
    database: Database,
    now: Callable[[], datetime] = lambda: datetime.now().astimezone(),
) -> Flask:
    """The page as a WSGI application, with every route behind the access checks."""
    app = Flask(__name__)
    app.jinja_env.trim_blocks = app.jinja_env.lstrip_blocks = True
    app.jinja_env.globals.update(words=formatting)
    guard(app, settings, database, now)
    app.register_blueprint(pages(database, now))
    app.register_blueprint(photograph(database, now))
    app.register_blueprint(patient(database))
    app.register_blueprint(pictures(settings, database))
    app.register_blueprint(sign_off(database))
    app.register_error_handler(Exception, _explain)
    for template in app.jinja_env.list_templates():
        app.jinja_env.get_template(template)
    return app


def serve(settings: Settings, on_listening: Callable[[int], None]) -> None:
    """Serve until SIGTERM or Ctrl-C. `on_listening` gets the port."""
    with Database(settings.state, "read") as database:
        if not database.may_be_written:
            raise RefusedError(
                f"The page records who looks, so it must be able to write {settings.database}. "
                "Run it as the service's user. After an upgrade, run `funduswatch install` again."
            )
        app = create_app(settings, database)
        try:
            server: Any = waitress.create_server(
                app,
                host=settings.review_address,
                port=settings.review_port,
                threads=_THREADS,
                max_request_body_size=_MAX_BODY_BYTES,
                # A proxy on this machine says whether the browser used TLS.
                trusted_proxy="127.0.0.1",
                trusted_proxy_headers="x-forwarded-proto",
            )
        except (OSError, ValueError) as error:
            place = f"{settings.review_address}:{settings.review_port}"
            raise TransientError(f"Cannot listen on {place}: {error}") from error
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        # A name such as localhost can have several addresses, and then there are several sockets.
        is_one = hasattr(server, "effective_port")
        port = int(server.effective_port if is_one else server.effective_listen[0][1])
        with listening(database.layout, settings.review_address, port):
            on_listening(port)
            server.run()


def _explain(error: Exception) -> ResponseReturnValue:
    if isinstance(error, HTTPException):
        title, text, code = error.name, error.description, error.code or 500
    elif isinstance(error, FunduswatchError):
        title, text, code = "The records cannot be used", str(error), 503
    else:
        log.exception("page failed")
        title, text, code = "Something went wrong", "Your administrator can see it in the log.", 500
    return render_template("error.html", title=title, text=text), code
