"""Times `seqserve translate --check` and `--update` on a large project, and a large memory."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from seqserve.text.languages import tag_of
from seqserve.translation.memory import TranslationMemory, fits

FILES, STRINGS = 200, 100  # in each file


def timed(name: str, *arguments: object) -> None:
    """Print the best of three runs, or the one run of a command that loads a model."""
    command = [sys.executable, "-m", "seqserve", *map(str, arguments)]
    seconds = []
    for _ in range(1 if "--model" in command else 3):
        began = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        seconds.append(time.perf_counter() - began)
    print(f"{name}: {min(seconds):.2f} s")


def time_project(folder: Path, model: str) -> None:
    """People have translated every string, so each one's placeholders are checked."""
    texts = {"en": "File {} of {{name}} was moved.", "de": "Datei {} von {{name}} wurde bewegt."}
    for language, text in texts.items():
        (folder / language).mkdir()
        for file in range(FILES):
            strings = {f"k{n}": text.format(file * STRINGS + n) for n in range(STRINGS)}
            (folder / language / f"{file}.json").write_text(json.dumps(strings, indent=2))
    translate = ("translate", folder, "--to=de")
    timed("--update with nothing to do", *translate, "--update")
    timed("--check", *translate, "--check")
    for file in range(10):
        path = folder / "en" / f"{file}.json"
        path.write_text(path.read_text().replace("moved", "deleted", 1))
    one_sentence = ("predict", "--target_language=de", "Hello.", "--model", model)
    timed("One sentence, which probes the model", *one_sentence)
    timed("One sentence", *one_sentence)
    timed("--update of ten strings", *translate, "--update", "--model", model)


def time_memory(path: Path, units: int) -> None:
    """Print the time to load a TMX file, and to find a sentence in it and check that."""
    unit = '<tu><tuv xml:lang="en"><seg>File {0} was moved.</seg></tuv>'
    unit += '<tuv xml:lang="de"><seg>Datei {0} wurde bewegt.</seg></tuv></tu>\n'
    path.write_text(f"<tmx><body>{''.join(map(unit.format, range(units)))}</body></tmx>")
    began = time.perf_counter()
    memory = TranslationMemory(path, None)
    print(f"Loading {units:,} units: {time.perf_counter() - began:.0f} s")
    texts = [f"File {number} was moved." for number in range(0, units, units // 2000)]
    began = time.perf_counter()
    for text in texts:
        translation = memory.find(text, None, tag_of("en"), tag_of("de"))
        assert fits(text, translation or "{lost}", "plain", is_plural=False)
    print(f"A match: {1000 * (time.perf_counter() - began) / len(texts):.3f} ms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="google-t5/t5-small")
    parser.add_argument("--units", type=int, default=1_000_000, help="in the memory")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        time_project(Path(temporary), args.model)
        time_memory(Path(temporary, "memory.tmx"), args.units)
