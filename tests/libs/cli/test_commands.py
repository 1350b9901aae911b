"""What the commands do without a running stack."""

import json
import subprocess
import sys
import urllib.request
from importlib.metadata import version

import pytest

from seatrial_cli.commands.bodies import read_body
from seatrial_cli.output import plain
from seatrial_common.errors import SubmissionError
from seatrial_common.process.ports import free_port
from tests.support.stack import SEATRIAL, seatrial


def test_the_command_loads_nothing_heavy_until_it_must():
    program = "import sys, seatrial_cli.main; print({'torch', 'transformers', 'boto3'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"


def test_without_a_stack_a_verb_says_how_to_start_one():
    done = seatrial("status", "--json", check=False)
    assert (done.returncode, json.loads(done.stdout)["error"]["code"]) == (1, "not_running")
    assert "seatrial up" in done.stderr


def test_an_absent_server_is_named_without_its_password():
    done = seatrial("status", env={"SEATRIAL_NATS_URL": f"nats://me:hunter2@127.0.0.1:{free_port()}"}, check=False)
    assert "No NATS server answers at nats://***@127.0.0.1" in done.stderr


def test_up_names_a_wrong_setting():
    done = seatrial("up", env={"SEATRIAL_SCORE_SLOTS": "many", "SEATRIAL_WARM_START": "false"}, check=False)
    assert done.returncode == 1
    assert "score_slots" in done.stderr


def test_control_characters_cannot_drive_the_terminal():
    assert plain("a\x1b[2J\rb\n") == "a\\x1b[2J\\rb\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_submission_file_is_read_as_editors_save_it(tmp_path, encoding):
    (tmp_path / "s.json").write_bytes('{\r\n "model_name": "Zoë"\r\n}\r\n'.encode(encoding))
    assert read_body(tmp_path / "s.json") == {"model_name": "Zoë"}


@pytest.mark.parametrize(
    ("data", "cause"), [(b'{"a": 1,\n}', "line 2"), (b'{"a": "\xe9"}', "not UTF-8"), (b" " * 2**20, "over the limit")]
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, data, cause):
    (tmp_path / "s.json").write_bytes(data)
    with pytest.raises(SubmissionError, match=cause):
        read_body(tmp_path / "s.json")


def test_quantize_then_serve_needs_no_platform(models, tmp_path):
    options = ("--profile", "Q4", "--group-size", 32, "--json")
    result = json.loads(seatrial("quantize", "./tiny", tmp_path / "out", *options, cwd=models).stdout)
    assert (result["profile"], result["group_size"]) == ("q4", 32)
    assert result["fidelity"] == json.loads((tmp_path / "out" / "fidelity.json").read_text())

    command = [SEATRIAL, "serve", tmp_path / "out", "--port", "0", "-p", "best_of=2"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().split()[-1]
            answer = json.load(urllib.request.urlopen(f"{url}/predict", b'{"chat_history": [], "ignore_eos": true}'))
        finally:
            server.terminate()
    assert answer["usage"]["completion_tokens"] == 2 * 64
    assert server.returncode == 0


def test_yaml_keeps_what_was_typed(tmp_path):
    text = "\ufeffrevision: 0123\r\nlabels: &l {a: no, b: 1.10, c: 2026-01-01, on: ~}\r\nother: {<<: *l, a: x}\r\n"
    (tmp_path / "s.yml").write_bytes(text.encode())
    labels = {"a": "no", "b": "1.10", "c": "2026-01-01"}
    assert read_body(tmp_path / "s.yml") == {"revision": "0123", "labels": labels, "other": {**labels, "a": "x"}}


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a: 1\nb: 2\na: 3", "a stands twice, again at line 3"),
        ("a:\n\tb: hunter2", "not YAML: found character .* at line 2\\.$"),
        ("# nothing", "from 1 to 1000"),
        ("- org/model", "item 1 should be an object"),
        ("a: !!python/name:os.system", "not YAML"),
        ("a: &a [*a]", "Circular"),
        ("[" * 5000, "nested too deeply"),
        (BOMB, "aliases expand"),
    ],
    ids=range(8),
)
def test_bad_yaml_is_refused_with_its_cause(tmp_path, text, cause):
    (tmp_path / "s.yaml").write_text(text)
    with pytest.raises(SubmissionError, match=cause):
        read_body(tmp_path / "s.yaml")


def test_version():
    assert seatrial("--version").stdout == f"seatrial {version('seatrial')}\n"


def test_a_misspelt_variable_is_named_with_the_nearest_real_one():
    env = {"SEATRIAL_NATS_ULR": "nats://me:hunter2@here", "SEATRIAL_GATEWAY_SERVICE_HOST": "10.0.0.1"}
    warnings = [line for line in seatrial("status", env=env, check=False).stderr.splitlines() if "Warning" in line]
    assert warnings == ["Warning: SEATRIAL_NATS_ULR is not a setting of Seatrial. Did you mean SEATRIAL_NATS_URL?"]


def test_a_verb_needs_an_id_or_a_filter():
    assert "either an ID or filters" in seatrial("teardown", "--dry-run", check=False).stderr


def test_a_token_for_another_platform_is_not_kept_on_this_machine(home):
    done = seatrial("secret", "set", "mine", "--url", f"nats://127.0.0.1:{free_port()}", input="hf_a", check=False)
    assert (done.returncode, "cannot be kept over NATS" in done.stderr, list(home.rglob("mine"))) == (1, True, [])
