"""A small file of each format that `seqserve translate` takes."""

import io
import re
import zipfile

TEXTS = {
    "a.txt": "The house is small.\r\n\r\n  - The dog is big.\r\n",
    "a.md": "---\ntitle: a\n---\n# The house\n\nRead [the *book*][b].\n\n[b]: /book\n",
    "a.html": "<!DOCTYPE html><title>The house</title>\n<p>Read <a href=/b>the book</a>.<br>\n",
    "a.json": '{\n  "a": {"b": "The house is small."},\n  "n": 1,\n'
    '  "c": "{n, plural, one {The dog} other {# dogs}}"\n}\n',
    "a.po": 'msgid ""\nmsgstr ""\n"Content-Type: text/plain; charset=UTF-8\\n"\n\n'
    '#. A note\n#: a.py:1\nmsgctxt "x"\nmsgid "The house is small."\nmsgstr ""\n\n'
    'msgid "Open"\nmsgstr "Auf"\n\n'
    '#, c-format\nmsgid "%d dog\\n"\nmsgid_plural "%d dogs\\n"\nmsgstr[0] ""\nmsgstr[1] ""\n',
    "a.xlf": '<xliff version="1.2" xmlns="urn:oasis:names:tc:xliff:document:1.2">'
    '<file source-language="en"><body><trans-unit id="1">'
    '<source>The <g id="1">house</g> is small.</source><note>A note</note></trans-unit>'
    '<trans-unit id="2"><source>Open</source><target>Auf</target></trans-unit>'
    "</body></file></xliff>",
    "a.xliff": '<xliff version="2.0" srcLang="en" xmlns="urn:oasis:names:tc:xliff:document:2.0">'
    '<file id="f"><unit id="1"><segment><source>The <pc id="1">house</pc> is small.</source>'
    "</segment></unit></file></xliff>",
    "a.srt": "1\n00:00:01,000 --> 00:00:02,000\nI have read\n\n"
    "2\n00:00:02,000 --> 00:00:03,000\nthe <i>book</i> today.\n",
    "a.vtt": "WEBVTT\n\nNOTE the dog\n\n00:01.000 --> 00:02.000 line:0\n"
    "<v Ann>The house is small.\n",
}
_W = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'


def docx():
    def run(text, style=""):
        return f'<w:r><w:rPr>{style}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'

    body = run("I have ") + run("read", "<w:b/>") + run(" the ")
    body += f'<w:hyperlink w:anchor="a">{run("book")}</w:hyperlink>{run(".")}'
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("word/document.xml", f"<w:document {_W}><w:p>{body}</w:p></w:document>")
        archive.writestr("word/header1.xml", f"<w:hdr {_W}><w:p>{run('The house')}</w:p></w:hdr>")
    return file.getvalue()


def write_all(folder):
    folder.mkdir(exist_ok=True)
    for name, text in TEXTS.items():
        (folder / name).write_bytes(text.encode())
    (folder / "a.docx").write_bytes(docx())
    return sorted(folder.iterdir())


def word_xml(path):
    with zipfile.ZipFile(path) as archive:
        names = sorted(name for name in archive.namelist() if re.match(r"word/\w+\.xml", name))
        return "".join(archive.read(name).decode() for name in names)


def word_text(path):
    return "".join(re.findall(r"<w:t(?: [^>]*)?>([^<]*)", word_xml(path)))
