"""The tutorial's own text. A tiny model in a folder of the same name stands in for each one from the Hub."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import transformers

import devbound
import tiny_models
import tutorial
from devbound._recipes import command


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(name):
    variables = {"__name__": "__main__"}
    exec(tutorial.program(name), variables)
    return variables


def test_a_model_of_ones_own_is_exported_and_c_is_refused_at_43_rows():
    run("windows.py")
    Path("windows.c").write_text(tutorial.program("windows.c"))
    commands = tutorial.commands("devbound-flags").replace("./windows 1", f"./windows {devbound.device_count() - 1}")
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    printed = subprocess.check_output(["sh", "-ec", commands], text=True, env=environment)
    for line, promised in zip(printed.splitlines(), tutorial.blocks("text")[0].splitlines(), strict=True):
        assert promised in line


def test_the_embedding_model_is_exported_and_called(monkeypatch):
    arguments = shlex.split(tutorial.commands("all-MiniLM"))
    tiny_models.encoder(Path(arguments[1]), "BertModel")
    tiny_models.add_pooling(Path(arguments[1]), "Pooling", "Normalize", pooling_mode="mean")
    monkeypatch.setattr(sys, "argv", arguments)
    command.main()
    vectors = run("embed.py")["vectors"]
    assert vectors.shape == (3, 32) and vectors[0] @ vectors[0] == pytest.approx(1, abs=1e-4)


def test_the_chat_program_answers_both_questions(capsys):
    words = {f"w{index}" if index > 4 else tiny_models.WORDS[index]: index for index in range(96)}
    tokenizer = transformers.BertTokenizer(vocab=words, chat_template="{{ messages[0].content }}")
    tokenizer.save_pretrained(shlex.split(tutorial.commands("SmolLM2"))[1])
    shutil.copy(Path(os.environ["DEVBOUND_TEST_MODELS"], "exported-decoder/model.pt2"), "chat.pt2")
    run("chat.py")
    assert [answer[0] for answer in capsys.readouterr().out.splitlines()] == ["w", "w"]
