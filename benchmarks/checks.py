"""What checking each translation against its source finds and mends, and what that costs.

The check's thresholds were chosen on the even lines of the news, and this runs the odd ones.
"""

import argparse
import random
import re
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import sacrebleu

import seqserve
from load import read_rows

CLIENTS = 32
UNRELATED_SHARE, SOUND_CHRF = 0.12, 55
# Each ends in a word that may be an abbreviation. Its German or French would have the pattern.
SHORT = {
    "Everything is OK.": "OK|Ordnung|gut|bien|bon|correct",
    "The shop opens in Jan.": "Jan",
    "It takes about 20 min.": "20",
    "The answer is no.": "Antwort|réponse",
    "My mother is ill.": "Mutter|mère",
    "She studies modern art.": "Kunst|art",
    "We moved to the U.S.": "US|U.S|Unis|Staaten",
    "Bring pens, paper, etc.": "Papier",
    "The train leaves at 5 p.m.": "Zug|train",
    "I work for Acme Inc.": "Acme",
    "We need a plan B.": "Plan",
    "Thank you for your help.": "Hilfe|aide",
    "Maria will call tomorrow.": "Maria",
}


def is_unrelated(answer, row, language):
    """Return whether almost none of an answer's longer words are in its reference or its source.

    This knows nothing of attention. A word counts by its first five letters.
    """

    def stems(text):
        return {word[:5] for word in re.findall(r"\w{4,}", text.lower())}

    wanted, written = stems(row[language]), stems(answer)
    shared = written & (wanted | stems(row["en"]))
    return len(wanted) >= 8 and len(shared) < UNRELATED_SHARE * len(wanted)


def news(runner, rows, language, shows):
    predictions, seconds = {False: [], True: []}, Counter()
    for check in predictions:
        predict, began = (
            partial(runner.predict, target_language=language, check=check),
            time.perf_counter(),
        )
        with ThreadPoolExecutor(CLIENTS) as clients:
            predictions[check] += clients.map(predict, [row["en"] for row in rows])
        seconds[check] += time.perf_counter() - began
    for check, answered in predictions.items():
        pairs = list(zip(answered, rows, strict=True))
        unrelated = [(p, row) for p, row in pairs if is_unrelated(p["answer"], row, language)]
        chrf = sacrebleu.CHRF().sentence_score
        sound = [p for p, row in pairs if chrf(p["answer"], [row[language]]).score >= SOUND_CHRF]
        bleu = sacrebleu.corpus_bleu([p["answer"] for p in answered], [[r[language] for r in rows]])
        codes = Counter(w["code"] for p in answered for w in p.get("warnings", ()))
        print(
            f"{language}, check {check}: BLEU {bleu.score:.2f}; {len(unrelated)} of {len(rows)} "
            f"unrelated, {sum('warnings' not in p for p, _ in unrelated)} with no warning; "
            f"{sum('warnings' in p for p in sound)} of {len(sound)} sound ones warned; "
            f"{dict(codes)}"
        )
        for p, row in pairs if check and shows else ():
            if "warnings" in p or (p, row) in unrelated:
                spans = [
                    (w["code"], row["en"][w["start"] : w["end"]][:60])
                    for w in p.get("warnings", ())
                ]
                print(f"  {spans} {row['en']} => {p['answer']}")
    print(f"{language}: throughput {seconds[False] / seconds[True]:.0%} of that with no check")


def joined(runner, language):
    rng = random.Random(0)
    groups = [rng.sample(list(SHORT), rng.randint(2, 4)) for _ in range(60)]
    answered = runner.predict([" ".join(group) for group in groups], target_language=language)
    lost = [
        "warnings" in prediction
        for group, prediction in zip(groups, answered, strict=True)
        for sentence in group
        if not re.search(SHORT[sentence], prediction["answer"], re.IGNORECASE)
    ]
    total = sum(map(len, groups))
    print(
        f"{language}: of {total} joined sentences {len(lost)} lost, {lost.count(False)} in silence"
    )


def word_number(text, offset):
    return len(text[: offset + 1].split())


def alignment_error(runner, pairs_file, gold_file):
    """Print the alignment error rate. A gold link is `1-2` if it is sure, and `1p2` if possible."""
    pairs = [line.split(" ||| ") for line in pairs_file.read_text().splitlines()]
    instances = [{"text": source.strip(), "target": target.strip()} for source, target in pairs]
    answered = runner.predict(instances, target_language="fr", alignment=True)
    counts = Counter()
    for instance, prediction, line in zip(
        instances, answered, gold_file.read_text().splitlines(), strict=True
    ):
        text, answer = instance["text"], prediction["answer"]
        links = {
            f"{word_number(text, link['start'])}-{word_number(answer, link['answer_start'])}"
            for link in prediction["alignment"]
        }
        sure, possible = (
            {link for link in line.split() if "-" in link},
            set(line.replace("p", "-").split()),
        )
        counts.update(right=len(links & sure) + len(links & possible), all=len(links) + len(sure))
    print(f"Alignment error: {100 * (1 - counts['right'] / counts['all']):.1f}%")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("news", type=Path, help="JSON Lines with en, de and fr")
    parser.add_argument("--model", default="google-t5/t5-small")
    parser.add_argument("--languages", nargs="*", default=["de", "fr"])
    parser.add_argument("--sentences", type=int)
    parser.add_argument("--even", action="store_true", help="the lines to choose thresholds on")
    parser.add_argument("--show", action="store_true", help="the answers that are in doubt")
    parser.add_argument("--alignments", nargs=2, type=Path, help="English ||| French, and links")
    args = parser.parse_args()
    rows = read_rows(args.news)[0 if args.even else 1 :: 2][: args.sentences]
    with seqserve.load(args.model, answer_cache=0, draft_history=False) as runner:
        for language in args.languages:
            joined(runner, language)
            news(runner, rows, language, args.show)
        if args.alignments:
            alignment_error(runner, *args.alignments)


if __name__ == "__main__":
    main()
