"""Tells the credentials in an address from the rest, by its form alone.

Every printed line passes through here, so each pattern must take linear time.
"""

import re
from urllib.parse import quote

_SERVER = re.compile(r"(\[[\w:.%]+\]|[^:\[]*)(:[0-9]{1,5}[^\w%]*|:?)")
_SOME_SERVER = re.compile(r"@(?=[\w\[][\w.:\[\]-]*(?![\w.:\[\]@-]))")
_CERTAIN_SERVER = re.compile(
    r"(?<!/)@(?=([\w.-]+:[0-9]+|localhost|[0-9]+(\.[0-9]+){3}|[\w.-]+\.[a-z]+(?=/))(?![\w.@-]))"
)

TOKEN = re.compile(r"/t/([\w-]+)(?![\w%+~-]|\.\w)")
_RANDOM = re.compile(r"[A-Za-z0-9]{24}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_TOKEN_PLACES = ("", "/conda", "/api", "/repo", "/api/repo")
_FORUM_TOPIC = re.compile(r"(/[0-9]+){1,2}/?\W*")
_CONDA_PART = re.compile(r"/(noarch|(linux|osx|win)-\w+)/|\.conda\b")
_PYTHON_FILE = re.compile(r"\.(whl|zip|tgz|tar\.gz|tar\.xz)\b")

_QUERY = re.compile(r"([?&])([^#)'\"`<>\]]*)")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SIGNATURES = {"sig", "signature", "hmac"}
_SECRET_WORDS = {"auth", "authorization", "code", "jwt", "key", "pass", "pat", "pw", "pwd"}
_SECRET_ENDINGS = (
    *("token", "secret", "password", "passwd", "credential", "credentials", "session"),
    *("apikey", "accesskey", "authkey", "rlkey"),
)
# These name a thing, with a value that may look as random as a secret.
_NAMING_WORDS = {
    *("at", "checksum", "commit", "digest", "file", "filename", "h", "hash", "id", "md"),
    *("name", "path", "q", "ref", "rev", "revision", "sha", "tag", "v", "version"),
}


def without_credentials(scheme: str, address: str) -> str:
    """`address` is what follows `://`."""
    _, address = split_login(scheme, address)
    query = _QUERY.search(address)
    if not query:
        return without_token(scheme, address)
    parameters = query[2].rstrip(".,:;")  # the sentence's own punctuation
    end = address[query.start(2) + len(parameters) :]
    public, secret = split_query(parameters)
    if public or not secret:
        public = query[1] + public
    return without_token(scheme, address[: query.start()]) + public + end


def split_login(scheme: str, address: str) -> tuple[str, str]:
    """The user and password in what follows `://`, and the rest of it."""
    authority = re.split("[/?#]", address, maxsplit=1)[0]
    login, _, server = authority.rpartition("@")
    # People paste passwords unescaped, and a slash in one ends the authority too early.
    end = None
    if not _SERVER.fullmatch(server) or server.endswith(":"):
        end = _SOME_SERVER.search(address, len(authority))
    elif ":" in authority and not _is_repository(scheme) and _may_be_a_user(server):
        end = _CERTAIN_SERVER.search(address, len(authority))
    if end:
        return address[: end.start()], address[end.end() :]
    is_account = login == "git" or (scheme.endswith("ssh") and ":" not in login)
    if not login or is_account:
        return "", address
    return login, address[len(login) + 1 :]


def with_escaped_login(url: str) -> str:
    scheme, _, address = url.partition("://")
    login, rest = split_login(scheme, address)
    if not login:
        return url
    return f"{scheme}://{quote(login, safe='%:', errors='surrogateescape')}@{rest}"


def _may_be_a_user(server: str) -> bool:
    return not server.startswith(("localhost", "[")) and "." not in server


def _is_repository(scheme: str) -> bool:
    """Its address may end in `@REVISION`."""
    return re.search(r"(git|hg|svn|bzr)\+|ssh$|git$", scheme) is not None


def without_token(scheme: str, place: str) -> str:
    """`place` is a server and a path. Forums and package archives have folders named `t` too."""
    found = TOKEN.search(place)
    if not found:
        return place
    before, after = place[: found.start()], place[found.end() :]
    if _is_repository(scheme) or _FORUM_TOPIC.fullmatch(after):
        return place
    if _RANDOM.search(found[1]):
        return before + after
    if is_python_file(after) and "/simple/" not in after:
        return place
    folder = before.removeprefix(before.partition("/")[0])
    if _CONDA_PART.search(after) or (folder in _TOKEN_PLACES and after.startswith("/")):
        return before + after
    return place


def is_python_file(path: str) -> bool:
    return _PYTHON_FILE.search(path) is not None


def split_query(query: str) -> tuple[str, str]:
    """The parameters that anyone may see, and those that are credentials."""
    public, secret = [], []
    for parameter in query.split("&"):
        name, has_value, value = parameter.partition("=")
        if not has_value:
            name, value = "", parameter
        words = {word.lower() for word in _WORD.findall(name)}
        if words & _SIGNATURES:  # the other parameters are part of what is signed
            return "", query
        if _is_secret(words, value):
            secret.append(parameter)
        else:
            public.append(parameter)
    return "&".join(public), "&".join(secret)


def _is_secret(words: set[str], value: str) -> bool:
    if words & _SECRET_WORDS or any(word.endswith(_SECRET_ENDINGS) for word in words):
        return True
    return not words & _NAMING_WORDS and _RANDOM.search(value) is not None
