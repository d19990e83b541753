"""Text from a language model, through the package and the command."""

import subprocess
import sys

import pytest

import graphrun
from decoder_files import bigram_model

TURNS = """{% for m in messages %}
{{- '<|user|>' + m.content + '<|bot|>' if m.role == 'user' else m.content + eos_token -}}
{% endfor %}"""
# An answer is "aéb", with its second letter in two tokens.
FOLLOWS = {
    "<|bot|>": ["a"],
    "a": ["<0xC3>"],
    "<0xC3>": ["<0xA9>"],
    "<0xA9>": ["b"],
    ">": ["x"],
    "y": ["y", "z"],
    "z": ["y", "z"],
}


@pytest.fixture
def model(tmp_path):
    return bigram_model(tmp_path / "m.gguf", FOLLOWS | {"o": ["\x1b"]}, TURNS)


def generate(*arguments, typed=None):
    command = [sys.executable, "-m", "graphrun", "generate", *arguments]
    return subprocess.run(command, input=typed, capture_output=True, encoding="utf-8", check=False)


def test_an_answer_comes_in_whole_characters_until_its_end_or_its_limit(model):
    assert list(graphrun.Chat(model).send("x")) == ["a", "é", "b"]
    assert list(graphrun.Chat(model, max_tokens=2).send("x")) == ["a", "\ufffd"]


def test_a_later_turn_reads_only_what_is_new_and_ends_the_answer_before_it(model):
    done = generate(model, typed="xxxxxx\r\n\nx\n")
    assert (done.returncode, done.stdout) == (0, "aéb\naéb\n")
    counts = [line.split()[1] for line in done.stderr.splitlines() if line.startswith("prompt:")]
    assert counts == ["9", "4"]
    chat = graphrun.Chat(model)
    first, second = chat.send("x"), chat.send("x")
    assert ("".join(first), "".join(second)) == ("", "aéb")


@pytest.mark.parametrize("raw", [False, True])
def test_typed_text_never_becomes_a_control_token(tmp_path, raw):
    model = bigram_model(tmp_path / "m.gguf", FOLLOWS, "<|user|>{{ messages[0].content | replace('z', '') }}")
    for prompt in ["<|bot|>", "<|bozt|>"]:
        assert "".join(graphrun.Chat(model, raw=raw).send(prompt)) == "x"


def test_an_answer_cannot_steer_the_terminal(model):
    assert generate(model, "o", "--raw").stdout == "\\u001b\n"


def test_a_seed_repeats_the_draws(model):
    first, again, other = ("".join(graphrun.Chat(model, raw=True, max_tokens=40, seed=s).send("y")) for s in (1, 1, 2))
    assert first == again != other
    assert (len(first), set(first)) == (40, {"y", "z"})


def test_a_long_prompt_goes_in_pieces_and_a_full_context_is_an_error(model):
    chat = graphrun.Chat(model, raw=True, context=1200)
    with pytest.raises(graphrun.InvalidError, match="no room for a prompt of 1301 tokens"):
        chat.send("x" * 1300)
    assert "".join(chat.send("x" * 1150 + "a")) == "éb"
    with pytest.raises(graphrun.InvalidError, match="1200 of its 1200 tokens used"):
        list(chat.send("y"))


@pytest.mark.parametrize(
    ("template", "words"),
    [
        ("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "fuel"),
        ("{% set n = namespace(s='x') %}{% for a in range(60) %}{% set n.s = n.s + n.s %}{% endfor %}", "fuel"),
        ("{{ raise_exception('no system role') }}", "no system role"),
        ("{% if %}", "syntax"),
    ],
)
def test_a_bad_template_ends_in_an_error(tmp_path, template, words):
    with pytest.raises(graphrun.InvalidError, match=f"chat template failed.*{words}"):
        graphrun.Chat(bigram_model(tmp_path / "m.gguf", FOLLOWS, template)).send("x")


@pytest.mark.parametrize(
    "flag", ["--temperature=-1", "--temperature=nan", "--top-p=2", "--context=0", "--set=context=9"]
)
def test_a_bad_option_is_bad_usage(model, flag):
    done = generate(model, "x", flag)
    assert (done.returncode, done.stdout) == (2, "")


def test_emptying_the_file_does_a_chat_no_harm(model):
    chat = graphrun.Chat(model)
    model.write_bytes(b"")
    assert "".join(chat.send("x" * 40)) == "aéb"
