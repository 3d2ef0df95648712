"""Fine-tunes bart-base into a semantic parser on Schema2QA: `python train.py DATA OUT`.

DATA holds `DOMAIN/eval/annotated.tsv` files of id, sentence and program. OUT gets the model, the
rows that it was trained on, and the rows that were kept out.
"""

import argparse
import json
import random
from pathlib import Path

import torch
import transformers

BASE = "facebook/bart-base"
TRAINING_ROWS = 2000
EPOCHS = 3
BATCH = 16
LEARNING_RATE = 1e-4


def read_rows(data: Path) -> list[dict[str, str]]:
    files = sorted(data.glob("*/eval/annotated.tsv"))
    lines = (line for file in files for line in file.read_text("utf-8-sig").splitlines() if line)
    return [{"text": cells[1], "answer": cells[2]} for cells in (x.split("\t") for x in lines)]


def batches(rows: list[dict[str, str]], rng: random.Random) -> list[list[dict[str, str]]]:
    """Of about one length each, so that little time goes on padding."""
    ordered = sorted(rows, key=lambda row: len(row["answer"]) * rng.uniform(0.7, 1.3))
    cut = [ordered[start : start + BATCH] for start in range(0, len(ordered), BATCH)]
    return rng.sample(cut, len(cut))


def train(rows: list[dict[str, str]], out: Path) -> None:
    rng = random.Random(0)
    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(BASE)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(BASE).train()
    plan = [batch for _ in range(EPOCHS) for batch in batches(rows, rng)]
    optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE, fused=True)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, len(plan) // 20, len(plan))
    has_bfloat16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))  # emulated, it is slower
    for step, batch in enumerate(plan, 1):
        texts, answers = ([row[key] for row in batch] for key in ("text", "answer"))
        inputs = tokenizer(texts, text_target=answers, padding=True, return_tensors="pt")
        inputs["labels"][inputs["labels"] == tokenizer.pad_token_id] = -100
        with torch.autocast("cpu", enabled=has_bfloat16):
            loss = model(**inputs).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        if step % 25 == 0:
            print(f"step {step} of {len(plan)}: loss {loss.item():.3f}", flush=True)
    # bart-base's own settings suit summaries. A program repeats itself, and wants one beam.
    model.generation_config.update(num_beams=1, no_repeat_ngram_size=0, early_stopping=False)
    model.save_pretrained(out)
    tokenizer.save_pretrained(out)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    rows = read_rows(args.data)
    if len(rows) <= TRAINING_ROWS:
        parser.error(f"{args.data} has {len(rows)} rows; over {TRAINING_ROWS} are needed")
    random.Random(0).shuffle(rows)
    train(rows[:TRAINING_ROWS], args.out)
    for name, part in (("train", rows[:TRAINING_ROWS]), ("held-out", rows[TRAINING_ROWS:])):
        (args.out / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in part))


if __name__ == "__main__":
    main()
