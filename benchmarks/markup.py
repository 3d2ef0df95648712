"""Tags and terms with t5-small, on the EUR-Lex sets of amazon-science/mt-markup-tags."""

import argparse
import html
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

import sacrebleu

import seqserve
from translation import timed

TAG, TERM = re.compile(r"<[^>]*>"), re.compile(r'<g id="(\d+)">([^<]*)</g>')


def lines(folder, name, language, count):
    found = (folder / f"dev-{name}.{language}").read_text().splitlines()
    return found[:: max(1, len(found) // count)][:count]


def bare(text):
    """An <x/> of these files is a tab or a line break."""
    return " ".join(html.unescape(TAG.sub("", re.sub("<x [^>]*>", " ", text))).split())


def answers(runner, texts, **parameters):
    found, seconds = timed(lambda: runner.predict(texts, **parameters))
    return [one["answer"] for one in found], seconds


def tags(runner, folder, language, count):
    texts, right = (lines(folder, "eurlex", own, count) for own in ("en", language))
    plain, usual = answers(runner, list(map(bare, texts)), target_language=language)
    tagged, seconds = answers(runner, texts, target_language=language, text_format="xml")
    whole = 0
    for text, answer in zip(texts, tagged, strict=True):
        ElementTree.fromstring(f"<a>{answer}</a>")
        whole += sorted(TAG.findall(text)) == sorted(TAG.findall(answer))
    scores = [
        sacrebleu.corpus_bleu(list(map(bare, own)), [list(map(bare, right))]).score
        for own in (map(html.escape, plain), tagged)
    ]
    print(
        f"{language}: {whole} of {len(texts)} lines have every tag. BLEU {scores[0]:.1f} untagged, "
        f"{scores[1]:.1f} tagged. Throughput {usual / seconds:.0%}"
    )


def terms(runner, folder, language, count):
    texts, right = (lines(folder, "glossary", own, count) for own in ("en", language))
    tagged, _ = answers(runner, texts, target_language=language, text_format="xml")
    exact = [
        dict(TERM.findall(answer)).get(id_, "").lower() == term.lower()
        for answer, reference in zip(tagged, right, strict=True)
        for id_, term in TERM.findall(reference)
        if re.search(rf"\b{re.escape(term)}\b", TAG.sub("", answer), re.I)
    ]
    print(f"{language}: {sum(exact) / len(exact):.1%} of {len(exact)} tags are exactly on the term")

    glossaries = [
        {term: dict(TERM.findall(reference))[id_] for id_, term in TERM.findall(text)}
        for text, reference in zip(texts, right, strict=True)
    ]
    sources, references = list(map(bare, texts)), [list(map(bare, right))]
    plain, usual = one_by_one(runner, sources, language, [None] * len(texts))
    found, seconds = one_by_one(runner, sources, language, glossaries)
    for name, own in (("no glossary", plain), ("a glossary", found)):
        pairs = zip(own, glossaries, strict=True)
        kept = [term.lower() in one.lower() for one, wanted in pairs for term in wanted.values()]
        score = sacrebleu.corpus_chrf(own, references, word_order=2).score
        print(f"{language}, {name}: {sum(kept) / len(kept):.1%} of terms, chrF++ {score:.1f}")
    print(f"{language}: throughput with a glossary {usual / seconds:.0%}")


def one_by_one(runner, texts, language, glossaries):
    """Each line has its own glossary, so each is a call of its own, 32 at a time."""

    def answer(text, glossary):
        return runner.predict(text, target_language=language, glossary=glossary)["answer"]

    with ThreadPoolExecutor(32) as pool:
        return timed(lambda: list(pool.map(answer, texts, glossaries)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with dev-eurlex.en, dev-glossary.de and so on")
    parser.add_argument("--lines", type=int, default=300, help="spread evenly over each file")
    args = parser.parse_args()
    with seqserve.load("google-t5/t5-small", draft_history=False) as runner:
        runner.predict("<b>Hello</b> there, {name}.", target_language="de", text_format="xml")
        for part in (tags, terms):
            for language in ("de", "fr"):
                part(runner, args.folder, language, args.lines)


if __name__ == "__main__":
    main()
