"""The `api_key` setting: who may call, and under what name."""

import hashlib
import hmac
import json
import re

from pydantic import SecretStr

from seqserve.request.errors import UnauthorizedError

_TOKEN = re.compile(r"[!-~]+")


def parse_keys(text: str) -> dict[str, str]:
    """By name. A single key has none. Raises ValueError, which never quotes a key."""
    try:
        keys = json.loads(text) if text.lstrip().startswith("{") else {"": text.strip()}
    except ValueError:
        keys = None
    if not keys or not all(isinstance(k, str) and _TOKEN.fullmatch(k) for k in keys.values()):
        raise ValueError("should be one key of ASCII with no spaces, or a JSON object of such keys")
    if len(set(keys.values())) < len(keys):
        raise ValueError("has one key under two names")
    return dict(keys)


class ApiKeys:
    def __init__(self, setting: SecretStr | None) -> None:
        keys = parse_keys(setting.get_secret_value()) if setting else {}
        self._digests = {name: _digest(key) for name, key in keys.items()}
        self.names = [name for name in keys if name]

    def name_of(self, authorization: str | None) -> str | None:
        """Empty if it is allowed and has no name. None if it is not allowed."""
        scheme, _, key = (authorization or "").strip().partition(" ")
        offered = _digest(key.strip() if scheme.lower() in ("bearer", "deepl-auth-key") else "")
        # Digests have one length and every key is tried, so the time tells nothing.
        found = [name for name, own in self._digests.items() if hmac.compare_digest(own, offered)]
        return next(iter(found), None) if self._digests else ""


def unauthorized() -> UnauthorizedError:
    error = UnauthorizedError("Send this server's API key, as Authorization: Bearer KEY.")
    error.headers["WWW-Authenticate"] = "Bearer"
    return error


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode(errors="replace")).digest()
