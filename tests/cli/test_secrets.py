import json
import stat

import pytest

import casstore

KEY = "--key-file", "keys"


@casstore.tool
def login(token):
    return True


@pytest.fixture
def sealed(cli, write):
    cli.ok("key", "create", "keys")
    contract = write("contract.toml", 'encrypt = ["token", "__label__"]')
    states = {"n": 0, "token": "hunter1"}, {"n": 1, "token": "hunter2"}
    cli.save("r", *states, options=[*KEY, "--contract", contract, "--label", "hunter3"])


@pytest.mark.parametrize("line", ["show r", "diff r 0 1", "log r"])
@pytest.mark.parametrize("form", [(), ("--json",)])
def test_sealed_values_are_masked_unless_revealed(cli, sealed, line, form):
    for key in ((), KEY):
        masked = cli.ok(*line.split(), *form, *key)
        assert "<sealed>" in masked and "hunter" not in masked
    assert "hunter" in cli.ok(*line.split(), *form, *KEY, "--reveal")
    assert "key" in cli.fails(1, *line.split(), *form, "--reveal")


def test_the_arguments_of_calls_are_masked(cli, path):
    with casstore.open(path, key=casstore.Keyring.create("keys")) as store, store.record("r"):
        login(casstore.Secret("hunter2"))
    assert 'login(token="<sealed>")' in cli.ok("log", "r", *KEY)
    assert 'login(token="hunter2")' in cli.ok("log", "r", *KEY, "--reveal")


def test_restore_never_gives_a_mask(cli, sealed):
    assert "--field" in cli.fails(1, "restore", "r")
    cli.ok("key", "create", "wrong")
    cli.fails(1, "restore", "r", "--key-file", "wrong")
    assert cli.json("restore", "r", "--field", "n") == {"n": 1}
    assert cli.json("restore", "r", *KEY) == {"n": 1, "token": "hunter2"}


def test_a_run_keeps_its_contract(cli, sealed):
    cli.fails(3, "save", "r", "-", stdin=b'{"token": "clear"}')
    assert cli.json("runs")[0]["steps"] == 2


def test_keys_are_private_and_never_printed(cli, tmp_path, path):
    printed = "".join(cli.ok("key", verb, *KEY) for verb in ("create", "rotate", "list"))
    listed = cli.json("key", "list", "keys")
    stored = json.loads((tmp_path / "keys").read_text())["keys"]
    assert all(key["id"] in printed and key["created"] in printed for key in listed["keys"])
    assert len(stored) == 2 and not any(k["key"] in printed + str(listed) for k in stored)
    assert stat.S_IMODE((tmp_path / "keys").stat().st_mode) == 0o600
    assert "exists" in cli.fails(1, "key", "create", "keys")
    assert "inside the store" in cli.fails(1, "key", "create", path / "keys")


def test_copy_retires_a_key(cli, sealed):
    cli.ok("key", "create", "new")
    cli.ok("copy", "fresh", *KEY, "--new-key-file", "new")
    first = "restore", "r", "--step", 0, "--store", "fresh"
    assert cli.json(*first, "--key-file", "new")["token"] == "hunter1"
    cli.fails(1, *first, *KEY)


def test_reseal_uses_the_newest_key(cli, sealed):
    newest = cli.json("key", "rotate", *KEY)["keys"][0]["id"]
    cli.ok("key", "create", "wrong")
    cli.ok("copy", "fresh", *KEY, "--reseal")
    assert newest in cli.fails(1, "restore", "r", "--store", "fresh", "--key-file", "wrong")


def test_audit_finds_a_leak_that_copy_and_import_scrub(cli, write):
    cli.save("r", {"n": 1, "token": "hunter2"}, {"n": 2})
    contract = write("contract.toml", 'allow = ["n", "typo"]\ndrop = ["token"]')
    canaries = write("canaries", "absent\r\n\r\nhunter2\r\n".encode("utf-16"))
    for check in (("--canary", "hunter2"), ("--canary-file", canaries), ("--contract", contract)):
        code, out, _ = cli("audit", *check)
        assert code == 3 and "r, step 0: token" in out and "hunter2" not in out
    cli.ok("copy", "copied", "--contract", contract)
    cli.ok("export", "file")
    cli.ok("import", "file", "--store", "imported", "--contract", contract)
    for place in ("copied", "imported"):
        report = cli.json("audit", "--store", place, "--canary", "hunter2")
        assert report["ok"] and report["clear_paths"] == ["n"]
        assert report["unmatched_rules"] == ["allow typo"]
    assert "is empty" in cli.fails(1, "audit", "--canary-file", write("none", "\n"))


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_each_line_of_a_canary_file_is_searched_for(cli, write, line_end):
    cli.save("r", {"note": "the word is swordfish"})
    canaries = write("canaries", line_end.join(["absent", "swordfish", ""]))
    assert cli("audit", "--canary-file", canaries).code == 3
