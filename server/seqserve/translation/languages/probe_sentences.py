"""The fixed sentences with which a model is probed, in each language that it may be read from."""

NAMES = ("Anna", "Maria")
# Each sentence has places for two names, or for two placeholders.
_SENTENCES = {
    "ar": ("أعطى {} الكتاب الجديد إلى {} أمس.", "يعيش {} و {} في منزل صغير بالقرب من النهر."),
    "cs": ("{} dal včera novou knihu pro {}.", "{} a {} bydlí v malém domě blízko řeky."),
    "de": (
        "{} hat gestern das neue Buch an {} geschickt.",
        "{} und {} wohnen in einem kleinen Haus am Fluss.",
    ),
    "en": (
        "Yesterday {} sent the new book to {}.",
        "{} and {} live in a small house near the river.",
        "Please tell {} that the meeting with {} will start in the morning.",
    ),
    "es": (
        "Ayer {} envió el libro nuevo a {}.",
        "{} y {} viven en una casa pequeña cerca del río.",
    ),
    "fr": (
        "Hier, {} a envoyé le nouveau livre à {}.",
        "{} et {} habitent une petite maison près de la rivière.",
    ),
    "hi": ("कल {} ने {} को नई किताब भेजी।", "{} और {} नदी के पास एक छोटे से घर में रहते हैं।"),
    "id": (
        "Kemarin {} mengirim buku baru kepada {}.",
        "{} dan {} tinggal di rumah kecil dekat sungai.",
    ),
    "it": (
        "Ieri {} ha mandato il nuovo libro a {}.",
        "{} e {} vivono in una piccola casa vicino al fiume.",
    ),
    "ja": (
        "昨日 {} は {} に新しい本を送りました。",
        "{} と {} は川の近くの小さな家に住んでいます。",
    ),
    "ko": (
        "어제 {} 는 {} 에게 새 책을 보냈습니다.",
        "{} 와 {} 는 강 근처의 작은 집에 살고 있습니다.",
    ),
    "nl": (
        "Gisteren stuurde {} het nieuwe boek naar {}.",
        "{} en {} wonen in een klein huis bij de rivier.",
    ),
    "pl": ("Wczoraj {} wysłała nową książkę do {}.", "{} i {} mieszkają w małym domu nad rzeką."),
    "pt": (
        "Ontem {} enviou o livro novo para {}.",
        "{} e {} moram numa casa pequena perto do rio.",
    ),
    "ro": (
        "Ieri {} a trimis cartea nouă către {}.",
        "{} și {} locuiesc într-o casă mică lângă râu.",
    ),
    "ru": ("Вчера {} отправила новую книгу для {}.", "{} и {} живут в маленьком доме у реки."),
    "sv": ("Igår skickade {} den nya boken till {}.", "{} och {} bor i ett litet hus nära floden."),
    "tr": (
        "Dün {} yeni kitabı {} için gönderdi.",
        "{} ve {} nehrin yakınında küçük bir evde yaşıyor.",
    ),
    "uk": (
        "Учора {} надіслала нову книжку для {}.",
        "{} і {} живуть у маленькому будинку біля річки.",
    ),
    "zh": ("昨天 {} 把新书寄给了 {}。", "{} 和 {} 住在河边的一所小房子里。"),
}
PROBE_LANGUAGES = tuple(_SENTENCES)


def probe_sentences(language: str, names: tuple[str, ...] = NAMES) -> list[str]:
    """Return the sentences of one of PROBE_LANGUAGES, with these two names in each."""
    return [sentence.format(*names) for sentence in _SENTENCES[language]]
