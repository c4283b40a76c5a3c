"""Reads the programs and commands out of docs/tutorial.md."""

import re
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs/tutorial.md"


def blocks(language: str) -> list[str]:
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE.read_text(), re.MULTILINE | re.DOTALL)


def program(name: str) -> str:
    """Each has its file's name in its first line."""
    [text] = [it for it in blocks("python") + blocks("c") if name in it.partition("\n")[0]]
    return text


def commands(word: str) -> str:
    [text] = [it for it in blocks("sh") if word in it]
    return text
