"""Scripts that write a particle or a case ending onto a name: `서울에서` is `in Seoul`."""

from collections.abc import Iterator
from itertools import product

from seqserve.catalog.words import Word, words

_KOREAN = """이 가 은 는 을 를 의 에 에서 에게 에게서 한테 께 께서 로 으로 로서 으로서
로부터 으로부터 와 과 랑 이랑 하고 도 만 부터 까지 보다 처럼 조차 마저 나 이나 라는 이라는
라고 이라고 다 이다 입니다 예요 이에요 였다
이었다 인 씨 님""".split()
_ENDINGS = {"".join(pair) for pair in product(_KOREAN, ["", *"는은도만의가"])} | set(
    """র ের তে \u09af\u09bc \u09df কে ে ত चा ची चे च्या ला ने हून मध्ये માં નો ની નું ના ને થી
    யில் வில் க்கு யின் வின் யை யிலிருந்து లో కి కు ని ను తో ದಲ್ಲಿ ನಲ್ಲಿ ಯಲ್ಲಿ ಗೆ ಕ್ಕೆ ದ ನ
    യിൽ യുടെ യിലെ ში ის ს დან ზე ում ի ից ը ն""".split()
)
_BEGINNINGS = {"".join(pair) for pair in product(["", *"وف"], ["", *"بلك"])} - {""}
_BEGINNINGS |= {"".join(three) for three in product(["", "ו"], ["", "ש"], ["", *"בלמכה"])} - {""}
LONGEST, SHORTEST_NAME = 10, 2  # characters


def without_ending(text: str, word: Word) -> Iterator[Word]:
    for cut in range(word.end - 1, max(word.start + SHORTEST_NAME, word.end - LONGEST) - 1, -1):
        if text[cut : word.end] in _ENDINGS:
            yield word._replace(end=cut, plain=words(text[word.start : cut])[0].plain)


def without_beginning(text: str, word: Word) -> Iterator[Word]:
    for cut in range(word.start + 1, min(word.start + 4, word.end - SHORTEST_NAME)):
        if text[word.start : cut] in _BEGINNINGS and (rest := words(text[cut : word.end])):
            yield word._replace(start=cut, plain=rest[0].plain)
            if text.startswith("لل", cut - 1):  # the article loses its first letter after ل
                yield word._replace(start=cut, plain=f"ا{rest[0].plain}")
