import gzip
import json

import pytest

from casstore._cli import json_input

STATES = [{"n": 1, "text": "é😀\u2028\u0085"}, {"n": 2}]
LINES = "".join(json.dumps(state, ensure_ascii=False) + "\n" for state in STATES)


def all_states(cli, run):
    return [cli.json("restore", run, "--step", e["step"]) for e in cli.json("log", run)["entries"]]


def test_json_comes_back_exactly(cli, write):
    deep = "[" * 200 + "]" * 200
    text = (
        '{"z": 1, "a": {"b": 1.0, "a": true, "1": null, "$type": "x", "\\udc00": ""},'
        f' "big": [18446744073709551616, -9223372036854775809, {"9" * 4000}],'
        ' "floats": [0.1, -0.0, 5e-324, 1.7976931348623157e+308, NaN, Infinity, -Infinity],'
        ' "\\ud800": "\\u0000\\udfff\\ud83d\\ude00\\u001b", "": {}, "mask": "<sealed>",'
        f' "deep": {deep}}}\n'
    )
    cli.ok("save", "r", write("state.json", text))
    assert cli.ok("restore", "r") == text
    assert "deep" in cli.ok("show", "r")


@pytest.mark.parametrize(
    "data",
    [
        LINES.encode("utf-8-sig"),
        LINES.encode("utf-16"),
        LINES.encode("utf-16-be"),
        LINES.encode("utf-32"),
        LINES.replace("\n", "\r\n").encode(),
        ("\n \n" + LINES.replace("\n", "\n\t\r\n")).encode(),
        LINES.rstrip().encode(),
        LINES.replace("\n{", "\n\ufeff{").encode(),
    ],
    ids=["bom", "utf-16", "utf-16-be", "utf-32", "crlf", "blank", "unended", "joined"],
)
def test_untidy_files_read_like_clean_ones(cli, write, data):
    cli.ok("save", "file", write("steps.jsonl", data))
    cli.ok("save", "pipe", "-", stdin=data)
    assert all_states(cli, "file") == all_states(cli, "pipe") == STATES


def test_standard_input_takes_an_indented_object(cli):
    cli.ok("save", "r", "-", stdin=json.dumps(STATES[0], indent=2).encode())
    assert all_states(cli, "r") == STATES[:1]


@pytest.mark.parametrize(
    ("name", "data", "expected"),
    [
        ("a.jsonl", '{}\n\n{"a": }\n', "line 3: not valid JSON"),
        ("a.jsonl", "{}\n[1]\n", "line 2: a state must be a JSON object"),
        ("a.jsonl", b'{}\n{"a": "\xe9"}\n', "line 2: this is not UTF-8"),
        ("a.jsonl", b"\xef\xbb\xbf{}\n\xe9\n", "line 2: this is not UTF-8"),
        ("a.jsonl", '{}\n{"a": 1, "\\u0061": 2}', "line 2: the key 'a' appears twice"),
        ("a.jsonl", '{}\n{"' + "k" * 5000 + '": 1}', "line 2: a top-level key"),
        ("a.json", '{"a": {"b": 1},\n"b": "\\"b\\": 1e999",\n"a": 2}', "line 3: the key 'a'"),
        ("a.json", '{"a": -Infinity,\n"b": -1e999}', "line 2: a number is too large"),
        ("a.json", '{\n"a": ' + "9" * 4001 + "}", "line 2: an integer has more than 4,000"),
        ("a.json", '{\n"a": ' + "[" * 100_000, "line 2: values nest more than 250"),
        ("a.json", '{"a": ' + "[" * 300 + "]" * 300 + "}", "line 1: "),
        ("a.json", "{}\n{}\n", "*.jsonl"),
        ("a.json", "// note\n{}", "no comments"),
        ("a.json", "```json\n{}\n```", "Markdown fence"),
        ("a.json", '{"a": 1,\n}', "comma"),
        ("a.jsonl", '{\n"a": 1\n}', "unfinished"),
        ("a.jsonl", "{}\r{}\r", "CR alone"),
        ("a.jsonl.gz", gzip.compress(b"{}", mtime=0), "zcat"),
        ("a.json", " \r\n", "is empty"),
        ("a.jsonl", "\ufeff\ufeff", "is empty"),
        ("a.json", "\ufeff\ufeff", "is empty"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_file_is_refused_with_its_line(cli, write, path, name, data, expected):
    assert expected in cli.fails(1, "save", "r", write(name, data))
    assert not path.exists()


def test_a_violation_on_the_last_line_stores_nothing(cli, write):
    contract = write("contract.toml", 'allow = ["n"]')
    cli.save("other", {"n": 0})
    steps = write("steps.jsonl", '{"n": 1}\n{"n": 2, "token": "hunter2"}\n')
    error = cli.fails(3, "save", "r", steps, "--contract", contract)
    assert "line 2" in error and "token" in error and "hunter2" not in error
    assert [run["name"] for run in cli.json("runs")] == ["other"]


def test_input_past_the_limit_is_refused(cli, tmp_path, monkeypatch):
    with (tmp_path / "sparse.json").open("wb") as file:
        file.truncate(json_input.MAX_INPUT_BYTES + 1)
    assert "passes the limit" in cli.fails(1, "save", "r", "sparse.json")
    monkeypatch.setattr(json_input, "MAX_INPUT_BYTES", 10)
    assert "passes the limit" in cli.fails(1, "save", "r", "-", stdin=b'{"a": "0123456789"}')


@pytest.mark.parametrize("arguments", [("r", "missing.json"), ("", "."), ("", "-")])
def test_bad_arguments_make_no_store(cli, path, arguments):
    cli.fails(1, "save", *arguments, stdin=b"{}")
    assert not path.exists()
