"""Detection and redaction of credentials in text that may be printed or stored."""

import re

_MASK = "***"
# Case-sensitive, so that a title such as "Secret: Live" is not mistaken for a setting.
_SECRET_NAME = (
    r"(?:[a-z_.]*[_.])?(?:secret|password|token)(?:_access_key|_key)?"
    r"|(?:[A-Z_]*_)?(?:SECRET|PASSWORD|TOKEN)(?:_ACCESS_KEY|_KEY)?"
)
# A password may contain "/", as AWS secrets do. "host:8080/a@b" has a port, not a password.
_URL_USER_INFO = r"(?<=://)(?:[^\s/:@]*:(?!\d+/)\S*|[^\s/:@]+)(?=@)"
_URL_SIGNATURE = r"(://\S*?[?&](?i:[\w-]*(?:signature|token|secret|password)|sig)=)[^\s&]+"


def is_secret_name(name: str) -> bool:
    """Return whether a setting called `name` holds a secret."""
    return re.fullmatch(_SECRET_NAME, name) is not None


def has_url_credentials(text: str) -> bool:
    """Return whether `text` contains a URL with user information or a signature."""
    return "://" in text and bool(
        re.search(_URL_USER_INFO, text) or re.search(_URL_SIGNATURE, text)
    )


def has_secret_assignment(text: str) -> bool:
    """Return whether a word of `text` has the form `secret=VALUE` or `secret:VALUE`."""
    return re.search(rf"(?<![^\s,])(?:{_SECRET_NAME})[=:]\S", text) is not None


def redact_secrets(text: str) -> str:
    """Mask the credentials of URLs, and the values assigned to secret names."""
    text = re.sub(_URL_USER_INFO, _MASK, text)
    text = re.sub(_URL_SIGNATURE, rf"\1{_MASK}", text)
    assignment = rf"""(?<![\w.])((?:{_SECRET_NAME})(?:[=:]|['"]: ['"]))[^\s'"]+"""
    return re.sub(assignment, rf"\1{_MASK}", text)


def redact_key(key: str) -> str:
    """Mask what follows a separator in a mistyped key: YAML reads `secret:VALUE` as one key."""
    return re.sub(r"(?s)(?<=[=:]).+", _MASK, key, count=1)
