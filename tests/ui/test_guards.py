"""Who may ask, what stored text can do, and what the command says."""

import html
import json
import re
import signal
import socket
import sys
from contextlib import suppress
from http.client import HTTPConnection
from urllib.parse import parse_qsl, urlsplit

import pytest
from playwright.sync_api import expect

import casstore
from tests.cli.conftest import cli as cli
from tests.support.viewer import serving

from .conftest import address

MARKUP = (
    "\"'></title></pre></textarea><img src=x onerror=alert(1)><script>alert(1)</script>{{7*7}}`"
)


def fetch(url, method="GET", body=None, **headers):
    parts = urlsplit(url)
    connection = HTTPConnection(parts.hostname, parts.port)
    connection.request(method, f"{parts.path}?{parts.query}", body, headers)
    with connection.getresponse() as response:
        return response.status, response.read().decode(), response.headers


def crawl(url):
    """The address and text of a few pages of each kind, and of every part that those load."""
    origin, pending, seen, kinds = url.partition("/?")[0], [url], {url}, []
    while pending:
        status, text, _ = fetch(at := pending.pop())
        assert status == 200, at
        yield at, text
        for link in re.findall(r'(?:href|data-load)="(/(?!static)[^"#]*)', text):
            parts = urlsplit(link := origin + html.unescape(link))
            query = dict(parse_qsl(parts.query))
            kind = parts.path, sorted(query), query.get("run"), query.get("tab"), query.get("path")
            if link not in seen and kinds.count(kind) < 6:
                seen.add(link)
                kinds.append(kind)
                pending.append(link)


def fill_with(store, text, folder):
    def fail(*arguments):
        raise ValueError(text)

    folder.mkdir()
    for number in range(2):
        (folder / text.replace("/", "")[:200]).write_text(f"{text}\n{number}")
        with suppress(ValueError), store.record(text) as run:
            call = {"function": {"name": text, "arguments": text}}
            message = {"role": text, "content": text, "tool_calls": [call]}
            state = {text: {text: [text, number]}, "chat": [message], "long": f"{text}\n" * number}
            run.save(state | {"files": casstore.Folder(folder)}, label=text)
            run.call(text, str, text)
            with suppress(casstore.Waiting):
                run.ask(text, text)
            with suppress(ValueError, casstore.InDoubt):
                casstore.effect(id=lambda argument: text[:70], name=text)(lambda argument: fail())(
                    text
                )
            fail()


def test_stored_markup_stays_text_in_every_view(page, serve, store, path, tmp_path):
    fill_with(store, MARKUP, tmp_path / "folder")
    pages = dict(crawl(serve(path)))
    assert not any("<img" in text or "<script>" in text for text in pages.values())
    whole = {
        (urlsplit(at).path, *re.findall(r"tab=\w+", at)): at for at in pages if "part=" not in at
    }
    assert {"/", "/run", "/step", "/call", "/answer", "/resolve", "/fork"} < {k[0] for k in whole}
    for at in whole.values():
        page.goto(at)
        expect(page.locator(".loading:visible")).to_have_count(0)
        expect(page.locator("main")).to_contain_text(MARKUP)
        expect(page.locator("img, body script")).to_have_count(0)
    page.goto(whole["/fork",])
    page.get_by_role("button", name="Fork").click()
    expect(page.locator(".echo")).to_contain_text(MARKUP)
    page.get_by_role("button", name="Confirm").click()
    expect(page.get_by_role("status")).to_contain_text("This is the fork")


def test_any_name_opens_and_survives_a_form(page, serve, store, path):
    names = ["..", "a/b?c#d&e=f+g", "100%25", " space ", "line\r\nend", "\ud800", "\u202eevil"]
    names = sorted([*names, "日本語" * 1300, "日本語" * 1300 + "!"])
    for number, name in enumerate(names):
        store.run(name).save({"number": number})
    url, found = serve(path), []
    for number in range(len(names)):
        page.goto(url)
        page.locator("a.row").nth(number).click()
        page.get_by_role("button", name="Open step").click()
        found.append(page.locator(".scalar").inner_text())
        assert "\u202e" not in page.locator("main").inner_text()
    assert sorted(found) == [str(number) for number in range(len(names))]


def test_no_response_shows_a_sealed_value(serve, path, tmp_path):
    keys, canary = casstore.Keyring.create(tmp_path / "keys"), "canary-4111"
    secret = casstore.Secret(canary)
    with casstore.open(path, key=keys, contract=casstore.Contract(encrypt=["**"])) as store:
        (folder := tmp_path / "folder").mkdir()
        for number in range(2):
            (folder / canary).write_text(canary * (number + 1))
            with suppress(ValueError), store.record("job") as run:
                chat = [{"role": "user", "content": canary}] * (number + 1)
                run.save({"chat": chat, "files": casstore.Folder(folder)}, label=secret)
                run.call("look", str, canary)
                with suppress(casstore.Waiting):
                    run.ask("go", canary)
                raise ValueError(canary)
    options = path, "--key-file", tmp_path / "keys"
    assert not any(canary in text for _, text in crawl(serve(*options)))
    shown = " ".join(at for at, text in crawl(serve(*options, "--reveal")) if canary in text)
    assert all(part in shown for part in ("/run", "/call", "=messages", "=files", "=changes"))


def test_every_request_needs_the_token_and_a_local_host(sample_url):
    origin, token = sample_url.split("/?token=")
    port = urlsplit(origin).port
    for at in ("/", "/static/viewer.js", "/storage", "/nowhere"):
        for query in ("", "token=wrong", f"token={token[:-1]}", "token=%C3%A9"):
            status, text, _ = fetch(f"{origin}{at}?{query}")
            assert status == 403 and token not in text
    assert fetch(f"{origin}/fork?run=long", "POST", '{"name": "x"}')[0] == 403
    for host in ("example.org", f"example.org:{port}", "localhost.example.org", "127.0.0.1.test"):
        assert fetch(sample_url, Host=host)[0] == 403
    status, _, headers = fetch(sample_url, Host=f"localhost:{port}")
    policy = headers["Content-Security-Policy"]
    assert status == 200 and "default-src 'none'" in policy and "unsafe" not in policy
    assert headers["Referrer-Policy"] == "no-referrer"


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("nowhere", {}),
        ("run", {"run": ""}),
        ("run", {"run": "%ff" * 600}),
        ("run", {"before": "x"}),
        ("run", {"from": "9" * 30}),
        ("step", {"step": 99}),
        ("step", {"step": -99}),
        ("step", {"tab": "../base"}),
        ("step", {"run": "coding", "tab": "files", "entry": 99}),
        ("call", {"id": "x"}),
        ("call", {"id": "99.1"}),
        ("node", {"path": "9"}),
        ("node", {"path": "0.999"}),
        ("node", {"path": "-1"}),
        ("answer", {}),
        ("resolve", {"effect": "zz"}),
        ("resolve", {"effect": ""}),
        ("fork", {"id": "0.1"}),
    ],
)
def test_a_bad_address_gets_a_page_that_names_the_cause(sample_url, name, parameters):
    status, text, _ = fetch(address(sample_url, name, **({"run": "refunds"} | parameters)))
    assert status in (400, 404) and "the list of runs" in text


def test_a_bad_form_changes_nothing(sample_url):
    at, kind = address(sample_url, "fork", run="long"), {"Content-Type": "application/json"}
    assert fetch(at, "POST", "name=x")[0] == 415
    for body in ("[", "[]", '{"name": 1}', '{"name": ""}'):
        assert fetch(at, "POST", body, **kind)[0] == 400
    assert fetch(at, "POST", **kind, **{"Content-Length": "10000001"})[0] == 413


def test_it_takes_the_given_port_on_loopback_and_ends_at_ctrl_c(cli, store, path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "choose another with --port" in cli.fails(1, "ui", "--port", port)
    with serving(path, "--port", port) as (url, process):
        assert url.startswith(f"http://127.0.0.1:{port}/?token=") and fetch(url)[0] == 200
        with open("/proc/net/tcp") as table:
            assert f"0100007F:{port:04X} 00000000:0000 0A" in table.read()
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 0


def test_it_opens_the_browser_and_can_report_as_json(cli, store, monkeypatch):
    def open_and_stop(url):
        opened.append((url, fetch(url)[0]))
        signal.raise_signal(signal.SIGINT)

    opened = []
    monkeypatch.setattr("webbrowser.open", open_and_stop)
    code, out, _ = cli("ui", "--json")
    assert (code, opened) == (0, [(json.loads(out)["url"], 200)])


def test_what_it_lacks_is_named(cli, store, monkeypatch):
    assert "--key-file" in cli.fails(1, "ui", "--reveal")
    assert "no store" in cli.fails(1, "ui", "--store", "nowhere")
    monkeypatch.setitem(sys.modules, "casstore._ui.server", None)
    assert "pip install 'flask" in cli.fails(1, "ui")
