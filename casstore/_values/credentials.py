"""Finds the credentials in HTTP requests and replies, so that none is stored."""

import base64
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from urllib.parse import quote, unquote, unquote_plus

Pairs = Iterable[tuple[str, str]]

_USERINFO = re.compile(r"^((?:[a-zA-Z][\w+.-]*:)?//)([^/?#]*)@")
_URL = re.compile(r"""\b(?:https?|wss?)://[^\s'"<>]+""")

# These match a name in lower case with no separators. `page_token` and `sort_key` must stay, since
# they tell two requests apart.
_SECRET_PARAMETER = re.compile(
    r"(x(amz|goog)?)?(key|token|sig|auth|authorization|jwt|pwd|credentials?|awsaccesskeyid)"
    r"|.*(secret|password|passwd|signature)"
    r"|.*(api|access|secret|subscription|private|auth|app|license)key"
    r"|.*(api|access|refresh|auth|security|session|bearer|private)token|idtoken"
)
_SECRET_HEADER = re.compile(
    r"cookie|authorization|secret|signature|password|credential|(key|token|auth|jwt)$"
)
_PUBLIC_HEADER = re.compile(r"ratelimit|idempotency|(page|next|continuation)token$")
_URL_HEADERS = {"location", "content-location", "link", "refresh", "referer", "operation-location"}
# These describe the bytes on the wire, and a stored body is decoded.
_WIRE_HEADERS = {"content-encoding", "content-length", "transfer-encoding", "connection"}


def clean_url(url: str) -> str:
    """A URL that holds no credential is returned as it is."""
    return _split_url(url)[0]


def clean_urls_in(text: str) -> str:
    return _URL.sub(lambda match: clean_url(match[0]), text)


def clean_headers(pairs: Pairs) -> dict[str, str]:
    """Names are put in lower case, and the values of a repeated header are joined."""
    headers: dict[str, str] = {}
    for name, value in pairs:
        name = name.lower()
        if name in _WIRE_HEADERS or _is_secret_header(name):
            continue
        if name in _URL_HEADERS:
            value = clean_urls_in(value) if _URL.search(value) else clean_url(value)
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers


def credentials_in(url: str, header_pairs: Pairs) -> list[str]:
    """Longest first. Short values are left out, as masking them would damage ordinary text."""
    found = _split_url(url)[1]
    for name, value in header_pairs:
        if "cookie" in name.lower():
            found += [cookie.partition("=")[2].strip('" ') for cookie in value.split(";")]
        elif _is_secret_header(name) and not _is_plain_key(name, value):
            scheme, _, rest = value.strip().partition(" ")
            has_scheme = "authorization" in name.lower() or scheme.lower() == "bearer"
            found.append(rest.strip() if rest and has_scheme else value.strip())
            if scheme.lower() == "basic":
                with suppress(ValueError):
                    found += _password(base64.b64decode(rest).decode())
    long = (v for v in found if len(v) >= 16 or (len(v) >= 8 and any(map(str.isdigit, v))))
    return sorted(dict.fromkeys(long), key=len, reverse=True)


def masked(data: bytes, credentials: Iterable[str]) -> bytes:
    """Each credential becomes as many asterisks, also where a URL or JSON has escaped it."""
    for credential in credentials:
        plain = credential.encode("utf-8", "surrogatepass")
        for form in {plain, quote(plain, safe="").encode(), plain.replace(b"/", b"\\/")}:
            data = data.replace(form, b"*" * len(form))
    return data


def _split_url(url: str) -> tuple[str, list[str]]:
    """The URL without its credentials, and those."""
    secrets = []
    if match := _USERINFO.match(url):
        secrets += _password(unquote(match[2]))
        url = match[1] + url[match.end() :]
    rest, mark, fragment = url.partition("#")
    base, question, query = rest.partition("?")
    for separator, text in ((question, query), (mark, fragment)):
        kept = []
        for pair in text.split("&"):
            name, equals, value = pair.partition("=")
            if equals and _SECRET_PARAMETER.fullmatch(_letters(unquote_plus(name))):
                secrets += [unquote(value), value]
            else:
                kept.append(pair)
        base += separator + "&".join(kept) if kept else ""
    return base, secrets


def _password(userinfo: str) -> list[str]:
    """Some services take their key as the user's name, with no password."""
    user, _, password = userinfo.partition(":")
    return [password or user]


@lru_cache(maxsize=1024)
def _is_secret_header(name: str) -> bool:
    name = _letters(name)
    return bool(_SECRET_HEADER.search(name)) and not _PUBLIC_HEADER.search(name)


def _is_plain_key(name: str, value: str) -> bool:
    """Such as a routing key, which is no credential, and which a reply may well mention."""
    name = _letters(name)
    return name.endswith("key") and not _SECRET_PARAMETER.fullmatch(name) and len(value) < 20


def _letters(name: str) -> str:
    return re.sub(r"[-_. ]", "", name.lower())
