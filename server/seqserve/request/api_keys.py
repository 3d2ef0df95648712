"""Authenticates callers by the `api_key` setting, which has one key or several named ones."""

import hashlib
import hmac
import json
import re

from pydantic import SecretStr

from seqserve.request.errors import UnauthorizedError

_VALID_KEY = re.compile(r"[!-~]+")  # printable ASCII with no spaces
_SCHEMES = ("bearer", "deepl-auth-key")


def parse_keys(text: str) -> dict[str, str]:
    """Return the setting's keys by name. A single key has the empty name.

    Raises ValueError, whose message never quotes a key.
    """
    try:
        keys = json.loads(text) if text.lstrip().startswith("{") else {"": text.strip()}
    except ValueError:
        keys = None
    if not keys or not all(map(_is_valid_key, keys.values())):
        raise ValueError("should be one key of ASCII with no spaces, or a JSON object of such keys")
    if len(set(keys.values())) < len(keys):
        raise ValueError("has one key under two names")
    return dict(keys)


class ApiKeys:
    """The keys that the server accepts. If there are none, anyone may call."""

    def __init__(self, setting: SecretStr | None) -> None:
        keys = parse_keys(setting.get_secret_value()) if setting else {}
        self._digests = {name: _digest(key) for name, key in keys.items()}
        self.names = [name for name in keys if name]

    def authenticate(self, authorization: str | None) -> str | None:
        """Return the name of the key in an Authorization header, or None if it is not accepted.

        The name is empty if the server has a single key, or needs none.
        """
        if not self._digests:
            return ""
        scheme, _, key = (authorization or "").strip().partition(" ")
        offered = _digest(key.strip() if scheme.lower() in _SCHEMES else "")
        # All digests have the same length and every key is tried, so the timing reveals nothing.
        matching_name = None
        for name, digest in self._digests.items():
            if hmac.compare_digest(digest, offered):
                matching_name = name
        return matching_name


def unauthorized() -> UnauthorizedError:
    """Return the error for a request whose key is missing or wrong."""
    error = UnauthorizedError("Send this server's API key, as Authorization: Bearer KEY.")
    error.headers["WWW-Authenticate"] = "Bearer"
    return error


def _is_valid_key(key: object) -> bool:
    return isinstance(key, str) and bool(_VALID_KEY.fullmatch(key))


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode(errors="replace")).digest()
