"""conda's package specs and version ranges, as py-rattler reads them."""

import rattler
from rattler import exceptions
from rattler.package import BuildString

from envfix.base.errors import BadInput
from envfix.packages.stack import Package


def match_spec(text: str) -> rattler.MatchSpec:
    try:
        return rattler.MatchSpec(text)
    except (exceptions.InvalidMatchSpecError, exceptions.PackageNameMatcherParseError) as error:
        raise BadInput(
            f"{text!r} is not a package spec: {error}", hint="write numpy, numpy=1.26 or 'numpy<2'"
        ) from None


def allows(versions: str, number: str) -> bool:
    return rattler.VersionSpec(versions).matches(rattler.Version(number))


def spec_name(text: str) -> str:
    name = match_spec(text).name.as_package_name()
    if name is None:
        raise BadInput(f"{text!r} names no package")
    return name.normalized


def spec_allows(text: str, package: Package) -> bool:
    """False for a spec that asks more than a Package says: a channel, or anything in brackets."""
    build = BuildString(package.build or "0")
    record = rattler.PackageRecord(
        package.name, package.version, build, package.build_number or 0, "noarch"
    )
    return match_spec(text).matches(record) and "::" not in text and "[" not in text
