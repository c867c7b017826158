"""A site's settings for conda and pip: mirrors, indexes, proxies, certificates and credentials.

Files and variables are read at every call, because they may change under a long-running process.
Only the parsing is cached, under the text that was parsed.
"""

from envfix.network.sites.access import Access, web_addresses
from envfix.network.sites.channels import (
    channel_address,
    channel_addresses,
    channel_url,
    uses_shards,
)
from envfix.network.sites.credentials import channel_access, public_channel, with_credentials
from envfix.network.sites.pip import Indexes, pip_indexes
from envfix.network.sites.transport import (
    network_variables,
    request_options,
    uv_variables,
    verifies_certificates,
)

__all__ = [
    "Access",
    "Indexes",
    "channel_access",
    "channel_address",
    "channel_addresses",
    "channel_url",
    "network_variables",
    "pip_indexes",
    "public_channel",
    "request_options",
    "uses_shards",
    "uv_variables",
    "verifies_certificates",
    "web_addresses",
    "with_credentials",
]
