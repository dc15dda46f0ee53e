"""HTTP clients that record every request, for the OpenAI and Anthropic SDKs among others.

Each request is a call of the tool `http`. A contract reaches it by these paths:

- `http.args.method`, and `http.args.url`, which has no password or credential parameter.
- `http.args.body`: parsed JSON or form fields, or else bytes or the parts of a multipart body.
- `http.result.status`, and `http.result.headers`, which has no cookies or other credentials.
- `http.result.json`, `http.result.events.*.json` for server-sent events, or else
  `http.result.content`. To hide conversations, encrypt these three and the body.

A 408, 429 or 5xx, a transport error and an error event in a stream leave no outcome. Another 4xx, a
body that holds only an `error`, and a model's stream that ends early are logged as errors. A
stream's last event reaches the SDK only once the reply is durable.

These are the limits:

- An outage never replays, so a resume tries the first model again even if the job fell back on
  another. Put that choice inside a tool.
- Inside a restartable or an effect, a request runs again unless a pure tool makes it.
- Requests and replies are held in memory. Under a contract, a JSON reply is handed over whole.
- Replayed events lose their comments, and may differ in spacing. JSON replays byte for byte, except
  under a contract if the server spells it unusually. Without a contract such a reply is stored as
  `content`, where a later contract's paths cannot reach.
- A credential is recognised by the name of its header or parameter, and is masked where a body
  repeats it. One in a URL's path, or only in a body, needs a contract.
- Cookies, OAuth token exchanges and WebSockets are not recorded.
"""

from .._extras import needs_extra

try:
    import httpx2  # noqa: F401
except ImportError as error:
    raise ImportError(needs_extra(__name__, "http")) from error

from ._clients import AsyncClient, Client

__all__ = ["AsyncClient", "Client"]
