import pytest

from support import genie


@pytest.fixture(scope="session")
def parser(tmp_path_factory, bart):
    return genie.folder(tmp_path_factory.mktemp("genie") / "parser", bart)


@pytest.fixture(scope="session")
def facts(parser, bart):
    return genie.facts(parser, bart)
