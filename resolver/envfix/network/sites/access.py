"""An address, taken apart into what a lock may hold and what the server asks for."""

import re
from dataclasses import dataclass

from envfix.base import addresses

_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


@dataclass(frozen=True, repr=False)
class Access:
    scheme: str
    server: str
    path: str  # without the token, and without a closing slash
    private_path: str  # with the token
    login: str  # USER:PASSWORD, escaped
    query: str
    is_channel: bool

    @classmethod
    def of(cls, address: str, *, is_channel: bool) -> "Access":
        """In a channel's address, as in conda, `/t/NAME` is a token wherever it stands."""
        scheme, _, rest = addresses.with_escaped_login(address).partition("://")
        scheme = scheme.lower()
        login, rest = addresses.split_login(scheme, rest)
        place, _, query = rest.partition("#")[0].partition("?")
        server = place.partition("/")[0]
        private_path = place.removeprefix(server).rstrip("/")
        if is_channel:
            path = addresses.TOKEN.sub("", private_path, count=1)
        else:
            path = addresses.without_token(scheme, private_path)
            query = addresses.split_query(query)[1]
        return cls(
            scheme=scheme,
            server=server.lower().removesuffix(_DEFAULT_PORTS.get(scheme, "")),
            path=path,
            private_path=private_path,
            login=login,
            query=query,
            is_channel=is_channel,
        )

    @property
    def origin(self) -> str:
        return f"{self.scheme}://{self.server}"

    @property
    def public(self) -> str:
        return self.origin + self.path

    @property
    def has_credentials(self) -> bool:
        return bool(self.login or self.query) or self.path != self.private_path

    def covers(self, other: "Access") -> bool:
        return f"{other.public}/".startswith(f"{self.public}/")

    def url(self, below: str = "") -> str:
        """The address of something below this one, with all credentials."""
        url = f"{self.scheme}://"
        if self.login:
            url += f"{self.login}@"
        url += self.server + self.private_path + below
        if self.query:
            url += f"?{self.query}"
        return url


def web_addresses(text: str) -> list[str]:
    """Those in a list that spaces or commas divide."""
    return re.findall(r"https?://(?:(?!,https?://)\S)+", text)


def is_web(address: str) -> bool:
    return address.lower().startswith(("http://", "https://"))
