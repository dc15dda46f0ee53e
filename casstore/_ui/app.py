"""Puts the pages together, and guards them."""

import hmac

from flask import Flask, Response, render_template, request
from werkzeug.exceptions import HTTPException, SecurityError

from .._errors import Corrupt, Error, InvalidInput, MissingKey, NotFound, StorageError
from .._inspection import text
from . import context, display
from .context import Viewer
from .pages import actions, records, runs, storage, timeline

_MAX_BODY_BYTES = 10_000_000
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self';"
        " connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_STATUS_CODES = (NotFound, 404), (InvalidInput, 400), ((Corrupt, StorageError), 500), (Error, 409)


def create_app(viewer: Viewer) -> Flask:
    app = Flask(__name__)
    # Another site could point its own name at this machine, and so pass the browser's origin check.
    app.config.update(TRUSTED_HOSTS=["127.0.0.1", "localhost"], MAX_CONTENT_LENGTH=_MAX_BODY_BYTES)
    app.extensions["casstore"] = viewer
    app.jinja_options = {"trim_blocks": True, "lstrip_blocks": True, "finalize": display.visible}
    app.jinja_env.globals.update(viewer=viewer, link=context.link, link_here=context.link_here)
    filters = text.count, text.cut, text.duration, text.size, text.when, context.run_reference
    app.jinja_env.filters.update({f.__name__: f for f in (*filters, *display.FILTERS)})
    app.before_request(_check_caller)
    app.after_request(_add_headers)
    app.register_error_handler(Error, _show_error)
    app.register_error_handler(HTTPException, _show_http_error)
    for module in (runs, timeline, records, actions, storage):
        app.register_blueprint(module.pages)
    return app


def _check_caller() -> Response | None:
    if isinstance(request.routing_exception, SecurityError):
        return _refusal("The viewer answers only at 127.0.0.1 and localhost.")
    given, token = request.args.get("token", ""), context.viewer().token
    if not hmac.compare_digest(given.encode(), token.encode()):
        return _refusal("Open the address that `casstore ui` printed. It changes at each start.")
    return None


def _refusal(reason: str) -> Response:
    """It is plain text, since a page's links would give the token away."""
    return Response(reason, 403, mimetype="text/plain")


def _add_headers(response: Response) -> Response:
    response.headers.update(_HEADERS)
    return response


def _show_error(error: Error) -> tuple[str, int]:
    code = next(code for kinds, code in _STATUS_CODES if isinstance(error, kinds))
    advice = ". The viewer takes its key from `--key-file`" if type(error) is MissingKey else ""
    return _problem(text.without_passwords(str(error)) + advice, code)


def _show_http_error(error: HTTPException) -> tuple[str, int]:
    known = {
        404: "the viewer has no such page",
        413: f"an answer or a result has at most {text.size(_MAX_BODY_BYTES)} here",
        500: "the viewer failed; the terminal that runs it has the details",
    }
    code = error.code or 500
    return _problem(known.get(code, error.name), code)


def _problem(message: str, code: int) -> tuple[str, int]:
    is_part = request.method == "POST" or "part" in request.args
    return render_template("problem.html" if is_part else "error.html", message=message), code
