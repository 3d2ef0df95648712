"""The docs' tables against the code."""

import re
from pathlib import Path

import pytest

from seqserve import Settings
from seqserve.api.tgi.shapes import TgiParameters
from seqserve.request.errors import RequestError
from seqserve.request.parameters import Parameters
from seqserve.settings import PARAMETER_DEFAULTS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def rows(page, heading):
    """The cells of each table whose header starts with this heading."""
    text = (ROOT / "docs" / page).read_text()
    tables = re.findall(rf"^\| {heading} \|.*\n\|---.*\n((?:\|.*\n)+)", text, re.MULTILINE)
    lines = "".join(tables).splitlines()
    return [[cell.strip().strip("`") for cell in line.split("|")[1:-1]] for line in lines]


def test_settings_and_their_defaults():
    written = {name: default for name, default, _ in rows("settings.md", "setting")}
    assert written.keys() == Settings.model_fields.keys() - {*PARAMETER_DEFAULTS}
    for name, field in ((name, Settings.model_fields[name]) for name in written):
        default = ",".join(field.default) if isinstance(field.default, tuple) else field.default
        if type(default) in (int, float):
            number, _, unit = written[name].replace(",", "").partition(" ")
            assert float(number) * {"": 1, "MiB": 1 << 20, "GiB": 1 << 30}[unit] == default, name
        elif default not in (None, {}, ""):
            assert written[name] == str(default).lower(), name


def test_errors():
    kinds = RequestError.__subclasses__()
    assert sorted(row[:3] for row in rows("api.md", "HTTP")) == sorted(
        [str(kind.http_status), kind.status_code.name, kind.code] for kind in kinds
    )


def test_parameters():
    assert {row[0] for row in rows("api.md", "parameter")} == Parameters.model_fields.keys()
    page = (ROOT / "docs/tgi.md").read_text()
    assert [name for name in TgiParameters.model_fields if f"`{name}`" not in page] == []


def test_metrics(server):
    written = {re.sub(r"\{.*", "", row[0]) for row in rows("operating.md", "metric")}
    served = re.findall(r"^# TYPE seqserve_(\w+)", server.http.get("/metrics").text, re.MULTILINE)
    assert written == {name for name in served if not name.endswith("_created")}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-").lower() for h in headings]
