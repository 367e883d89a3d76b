"""What makes a value a secret: its own form, or the name that it is given."""

from __future__ import annotations

import re

# Formats that their issuers have made recognizable.
KNOWN_FORMATS = re.compile(
    r"""
    \b(?:hf|api_org|gh[pousr]|gsk|r8|npm)_[A-Za-z0-9]{20,}  # Hugging Face, GitHub, Groq, Replicate, npm
    | \b(?:github_pat_|wandb_v1_|glpat-|sk-|sk_live_|xai-|nvapi-|pypi-|xox[abeprs]-)[\w-]{20,}
    | \b(?:AKIA|ASIA)[A-Z0-9]{16}\b | \bAIza[\w-]{35} | \bya29\.[\w-]{20,} | \bdapi[0-9a-f]{32}  # the clouds
    | \beyJ[\w-]{10,}(?:\.[\w-]+){0,2}=*  # JSON in base 64: web tokens, and Neptune's
    | (?<!\d)\d{8,10}:AA[\w-]{30,}  # Telegram
    """,
    re.VERBOSE,
)
# In each of these the first group is the secret.
SECRETS_IN_CONTEXT = [
    re.compile(pattern)
    for pattern in (
        r"://[^\s/:@]*:([^\s/{$][^\s/]*)@",  # a password in an address
        r"(?:hooks\.slack\.com/\w+|discord(?:app)?\.com/api/webhooks)/([\w/-]+)",
        r"\b(?:Bearer|Basic) +((?=\S*[\d_=.-])[\w.~+/=-]{6,})",
        r"(?s)PRIVATE KEY-----(.+?)(?:-----END|\Z)",
    )
]
LONG_WORD = re.compile(r"(?<![A-Za-z0-9])[A-Za-z0-9]{20,}")

_PASSWORDS = ("password", "passwd", "passphrase", "secret", "apikey", "credential", "credentials", "authorization")
# Before "key", "token" or "pass", these say that it is a credential. Most keys and tokens in this field are not.
_ISSUERS = re.compile(
    "api|access|secret|private|auth|bearer|refresh|session|license|client|app|account|master|signing|encryption|bot|"
    "hf|hub|huggingface|wandb|comet|neptune|clearml|mlflow|openai|anthropic|github|gitlab|slack|aws|azure|kaggle|"
    "db|user|admin|smtp"
)
_ROLES_IN_A_VOCABULARY = re.compile("[be]o[sdt]|pad|unk|sep|cls|mask|stop|start|end|special|image|placeholder|instance")
_IDENTIFIERS = re.compile("name|id|dir|path|file|model|revision|commit|sha|sha256|md5|hash|checksum|digest|version|tag")
_PIECE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_CAPITALIZED_SYLLABLES = re.compile(r"[A-Z](?=[a-z]{0,2}[aeiou])[a-z]{2,}")
_NO_SECRET = re.compile(
    r"(?i:true|false|none|null|yes|no|auto|[01]|)"  # a switch
    r"|<.*>|\[.*\]|\$?\{.*\}|\$\w+|%s|\.\.\."  # a tokenizer's special token, or a place for the value
    r"|[\w./~-]+\.(?:json|ya?ml|txt|pem|key|env)|[~.]*(?:/[a-z0-9_.-]+)+"  # the file that holds it
)


def _words_of(name: str) -> list[str]:
    return [piece.lower() for piece in _PIECE.findall(name) if not piece.isdigit()] or [""]


def looks_random(word: str) -> bool:
    """`T5ForConditionalGeneration` is made of long pieces, and a generated key of short ones or of many digits."""
    digits = sum(map(str.isdigit, word))
    is_class_name = 2 * sum(map(len, _CAPITALIZED_SYLLABLES.findall(word))) >= len(word)
    has_short_pieces = len(word) < 2.8 * len(_PIECE.findall(word))
    return digits < len(word) and (digits >= 8 or (has_short_pieces and not is_class_name))


def names_an_identifier(name: str) -> bool:
    """The value of `revision` or `run_id` looks random too, but it is a setting."""
    return bool(_IDENTIFIERS.fullmatch(_words_of(name)[-1]))


def is_credential(name: str, value: str) -> bool:
    if _NO_SECRET.fullmatch(value):
        return False
    *earlier, last = _words_of(name)
    has_issuer = bool(earlier and _ISSUERS.fullmatch(earlier[-1]))
    if last.endswith(_PASSWORDS) or last in ("pwd", "auth") or (last in ("key", "token", "pass") and has_issuer):
        return True
    is_generated = any(map(looks_random, re.findall(r"[A-Za-z0-9]{12,}", value)))
    if last == "token":
        has_role = earlier and _ROLES_IN_A_VOCABULARY.fullmatch(earlier[-1])
        if has_role or value.isdigit() or not re.fullmatch(r"[\w.:+/=-]+", value):
            return False
        return not earlier or is_generated or (len(value) >= 8 and name.isupper())
    return last in ("key", "sig", "signature") and is_generated
