"""Interface strings come back as their frameworks can format them, and pages as a browser needs."""

import re

import pytest

from support.server import error_of
from support.shared_server import shared_model

small = shared_model("t5-small", model="google-t5/t5-small", request_timeout=500, preload=True)


def translate(server, text, language="fr", **parameters):
    parameters = {"text_format": "message", "target_language": language} | parameters
    return server.predict(text, source_language="en", **parameters)[0]


@pytest.mark.parametrize(
    ("text", "language", "pattern"),
    [
        ('See the <a href="/d">user guide</a> for more.', "fr", r'le <a href="/d">guide[^<]+</a> '),
        ("Show %s's %d files.", "fr", r"%s.*%d"),
        ("Show %1$s's %2$d files.", "fr", r"%2\$d fichiers de %1\$s"),
        ("Cannot open %.*s for reading.", "de", r"%\.\*s .*öffne"),
        ("The disk is %d percent full.", "fr", r"^[^%]*%d ?(%%|pour cent)[^%]*$"),
        ("%B %e, %Y at %H:%M", "de", r"^%B %e, %Y at %H:%M$"),
        ("MMM d, yyyy", "de", r"^MMM d, yyyy$"),
        ("Send $1 to $2 today.", "de", r"Sie .*\$1 .*\$2"),
        ("Open the $t(house) now.", "de", r"Öffnen .*\$t\(house\)"),
        ("The :name must be a number.", "de", r":name muss"),
        ("The installation of {0} has failed.", "fr", r"^L’installation de \{0\}"),
        ("Pre&vious page", "de", r"^&Vorher\w+ Seite$"),
        ("_Open the file", "fr", r"^_Ouvrir le fichier$"),
        ("Research and R&D are big.", "de", r"^[^&]*(\w ?& ?\w)?[^&]*$"),
        ("The house that we saw\nis very small.\n", "de", r"^Das Haus, .* ist sehr klein\.\n$"),
        ("{n, plural, one {# day} other {# days}}", "de", r"one \{# Tag\} other \{# Tage\}"),
        ("{n, plural, one {# day} other {# days}}", "ro", r"zi\} few \{# zile\} other \{# de zile"),
        ("{n, plural, one {One day} other {# days}}", "fr", r"one \{# jour\}"),
        ("{g, select, other {{n, plural, other {# days}}}}", "de", r"other \{# Tage\}\}\}\}$"),
        ("{0,choice,1#one day|1<{0} days}", "de", r"^\{0,choice,1#\w+ Tag\w*\|1<\{0\} Tage\}$"),
    ],
)
def test_a_message_keeps_its_syntax(small, text, language, pattern):
    assert re.search(pattern, translate(small, text, language)["answer"])


def test_a_caller_may_name_the_syntax_and_the_count(small):
    java = translate(small, "The installation of {0} has failed.", message_syntax="java")
    assert java["answer"].startswith("L''installation")
    forms = [translate(small, "%d days", "ro", plural_count=count)["answer"] for count in (5, 25)]
    assert forms == ["%d zile", "%d de zile"]
    error_of(small.post("A day", target_language="de", plural_count=1), 422, "invalid_request")


def test_a_broken_choice_is_refused_with_its_line(small):
    text = "Hello\n{n, plural, one {# file} other {# files}"
    reply = small.post(text, target_language="de", text_format="message")
    assert (
        "line 2: the plural of n lacks a brace" in error_of(reply, 422, "invalid_request")["error"]
    )


def test_a_warning_about_a_branch_points_into_the_message(small):
    text = "{n, select, a {The house} other {他们住在河边的小房子里}}"
    (warning,) = translate(small, text)["warnings"]
    assert text[warning["start"] : warning["end"]] == "他们住在河边的小房子里"


@pytest.mark.parametrize(
    ("text", "pattern"),
    [
        ('<html lang="en"><p>The house</p></html>', '<html lang="de"><p>Das Haus'),
        (
            '<div translate="no">The dog <p translate="yes">The house</p></div>',
            "The dog .*Das Haus",
        ),
        ("<p>I have <my-badge>read</my-badge> the book.</p>", "Buch <my-badge>gelesen</my-badge>"),
        ("<button>The house</button><button>The dog</button>", "Haus</button><button>Der Hund"),
        ("<select><option>The house</option></select>", '<option value="The house">Das Haus<'),
        ('<p>She said <span lang="fr">le chat noir</span> to me.</p>', ">le chat noir</span>"),
    ],
)
def test_a_page_is_as_a_browser_needs_it(small, text, pattern):
    assert re.search(pattern, translate(small, text, "de", text_format="html")["answer"])


def test_stand_ins_for_a_pair_of_tags_stay_around_their_words(small):
    text = 'See the <x id="0"></x>user guide<x id="1"></x> for more.'
    answer = translate(small, text, text_format="xml", ignore_tags=["x"])["answer"]
    assert re.search('<x id="0"></x>guide[^<]+<x id="1"></x> pour', answer)
