"""Write a file so that a reader sees the old file or the new one, and never half of either."""

import json
import os
from pathlib import Path


def to_text(document: object) -> str:
    return json.dumps(document, indent=1, allow_nan=False) + "\n"


def replace_json(path: Path, document: object) -> None:
    replace_text(path, to_text(document))


def replace_text(path: Path, text: str) -> None:
    draft = path.with_name(f".wattsmith-{os.urandom(6).hex()}")
    try:
        with draft.open("x", encoding="utf-8") as file:
            file.write(text)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
