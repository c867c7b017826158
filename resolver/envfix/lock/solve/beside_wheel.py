"""What becomes of conda packages when torch is a wheel."""

from envfix.lock.previous import plain_name
from envfix.lock.solve.context import SolveContext
from envfix.lock.solve.requirements import COMMAND_LINE, Requirement, Requirements


def beside_a_wheel(context: SolveContext, requirements: Requirements) -> Requirements:
    """A bare name, such as timm, comes from PyPI if conda's build needs conda's torch.

    Otherwise it would hold torch at what conda has for it. A project's file, `conda:` and a channel
    or build in the spec all say where a package is from, and so stay as they are.
    """
    return requirements.with_packages(
        package.from_pypi(name) if (name := _name_on_pypi(context, package)) else package
        for package in requirements.packages
    )


def _name_on_pypi(context: SolveContext, package: Requirement) -> str | None:
    is_bare = package.conda and package.where == COMMAND_LINE and "::" not in package.text
    if not is_bare or package.build or package.name in context.db.torch_family:
        return None
    if plain_name(package.name) in context.request.only_conda:
        return None
    name = context.pypi_name(package)
    return name if name and context.needs_condas_torch(package) else None


def system_libraries(context: SolveContext, requirements: Requirements) -> list[str]:
    """The conda specs of what conda's build of a companion brings, and its wheel does not."""
    lacking = context.db.translations.lacking_in_wheel
    return [
        lacking[each.name] for each in requirements.packages if each.conda and each.name in lacking
    ]
