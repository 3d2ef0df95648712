"""Measures `seqserve train` beside what a user would otherwise run, on the same split.

    python benchmarks/training.py router BANKING77/train.csv    TF-IDF needs scikit-learn
    python benchmarks/training.py fallback BANKING77/train.csv
    python benchmarks/training.py trainer BANKING77/train.csv   rows a second of Seq2SeqTrainer
    python benchmarks/training.py parser SCHEMA2QA [--model M] [--output FOLDER]
    python benchmarks/training.py translator de.po --news NEWS.jsonl

The parser's folder also gets held-out.jsonl, which `compare.py --parser` reads.
"""

import argparse
import csv
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import seqserve

BASE = "google-t5/t5-small"


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def run(*arguments):
    subprocess.run([sys.executable, "-m", "seqserve", *map(str, arguments)], check=False)


def train(args, rows, held_out, minutes):
    flags = ["--input", write_rows(args.scratch / "rows.jsonl", rows), "--target_column", "answer"]
    if held_out:
        flags += ["--validation", write_rows(args.scratch / "held-out.jsonl", held_out)]
    flags += ["--model", args.model, "--minutes", args.minutes or minutes]
    began = time.monotonic()
    run("train", *flags, "--output", args.output)
    print(f"The command took {time.monotonic() - began:.0f} s.")


def read_intents(path):
    with path.open(newline="") as file:
        rows = [{"text": row["text"], "answer": row["category"]} for row in csv.DictReader(file)]
    return random.Random(0).sample(rows, len(rows))


def columns(rows):
    return [row["text"] for row in rows], [row["answer"] for row in rows]


def router(args):
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_pipeline, make_union
    from sklearn.svm import LinearSVC

    rows = read_intents(args.data)
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    letters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    linear = make_pipeline(make_union(words, letters), LinearSVC()).fit(*columns(rows[1000:]))
    print(f"TF-IDF with a linear SVM: {linear.score(*columns(rows[:1000])):.1%}", flush=True)
    train(args, rows[1000:], rows[:1000], minutes=15)


def fallback(args):
    rows = read_intents(args.data)
    ten = random.Random(args.seed).sample(sorted({row["answer"] for row in rows}), 10)
    known = [row for row in rows if row["answer"] in ten]
    others = [row for row in rows if row["answer"] not in ten][:500]
    train(args, known[250:], None, minutes=2)
    texts, labels = columns(known[:250])
    with seqserve.load(args.output) as runner:
        picks = runner.predict(texts, fallback="other")
        unknown = runner.predict(columns(others)[0], fallback="other")
    pairs = list(zip(picks, labels, strict=True))
    right = sum(pick["answer"] == label for pick, label in pairs)
    kept = sum(pick["answer"] != "other" for pick in picks)
    away = sum(pick["answer"] == "other" for pick in unknown)
    print(f"Right: {right / len(pairs):.1%} of all, and {right / kept:.1%} of those kept.")
    print(f"Other labels' rows turned away: {away / len(unknown):.1%}.")


def trainer(args):
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(args.model)
    rows = [tokenizer(row["text"], text_target=row["answer"]) for row in read_intents(args.data)]
    options = transformers.Seq2SeqTrainingArguments(
        args.scratch, per_device_train_batch_size=32, max_steps=15, save_strategy="no"
    )
    collator = transformers.DataCollatorForSeq2Seq(tokenizer, model)
    result = transformers.Seq2SeqTrainer(model, options, collator, rows).train()
    print(f"Seq2SeqTrainer: {result.metrics['train_samples_per_second']:.1f} rows a second.")


def parser(args):
    files = sorted(args.data.glob("*/eval/annotated.tsv"))
    lines = [line for file in files for line in file.read_text("utf-8-sig").splitlines() if line]
    rows = [{"text": line.split("\t")[1], "answer": line.split("\t")[2]} for line in lines]
    random.Random(0).shuffle(rows)
    train(args, rows[:2000], rows[2000:], minutes=15)
    write_rows(args.output / "held-out.jsonl", rows[2000:])


def translator(args):
    flags = ["--input", args.data, "--lora", "--minutes", args.minutes or 5]
    run("train", "--model", args.model, *flags, "--output", args.output)
    news = write_rows(
        args.scratch / "news.jsonl", map(json.loads, args.news.open().readlines()[:300])
    )
    flags = ["--input", news, "--text_column=en", "--target_column=de", "--target_language=de"]
    for model in (args.model, args.output):
        run("evaluate", "--model", model, *flags)


def main():
    tasks = {task.__name__: task for task in (router, fallback, trainer, parser, translator)}
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("task", choices=tasks)
    arguments.add_argument("data", type=Path)
    arguments.add_argument("--model", default=BASE)
    arguments.add_argument("--minutes", type=float)
    arguments.add_argument("--news", type=Path)
    arguments.add_argument("--output", type=Path)
    arguments.add_argument("--seed", type=int, default=1)
    args = arguments.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        args.scratch = Path(scratch)
        args.output = args.output or args.scratch / "model"
        tasks[args.task](args)


if __name__ == "__main__":
    main()
