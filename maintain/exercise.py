"""Runs libraries' exercises in an environment, and says how each step ended.

python maintain/exercise.py PREFIX [MODULE...]
"""

import os
import shutil
import sys
from pathlib import Path

from envfix.burnin.commands import guarded_folder
from envfix.burnin.plan import BurninOptions
from envfix.burnin.requirements import exercises
from envfix.burnin.requirements.deeper import meaning_of
from envfix.burnin.requirements.importing import import_all
from envfix.burnin.requirements.targets import probes_of
from envfix.environment import activation
from envfix.environment.prefix import python_of
from envfix.environment.reader import Environment
from envfix.knowledge import database


def try_out(prefix, module, environ, steps=None):
    """Imports the module, and runs its steps or those of these names. Returns what was `Imported`.

    Its `failures` are those of the imports, `deeper` those of the steps, and `used` the steps that
    have worked.
    """
    probes = probes_of(database.bundled(), Environment.read(prefix), module)
    chosen = [each for each in exercises.steps_of(module) if steps is None or each.name in steps]
    groups = {module: [module, *probes, *(each.target for each in chosen)]}
    environ = activation.activated(prefix, environ)
    with guarded_folder(None) as folder:
        imported = import_all(groups, python_of(prefix), folder, environ, BurninOptions())
    shutil.rmtree(folder)
    return imported[module]


def main(prefix, *modules):
    db, environment = database.bundled(), Environment.read(Path(prefix))
    for module in modules or filter(environment.owner_of, exercises.exercised_modules()):
        package = environment.owner_of(module)
        imported = try_out(Path(prefix), module, os.environ)
        print(f"{package}: {len(imported.used)} steps worked in {imported.seconds:.0f} s")
        for failure in imported.failures:
            print(f"  {failure.statement}: {failure.summary}")
        for failure in imported.deeper:
            meaning = meaning_of(db, environment, package, failure)
            print(f"  {failure.target} ({meaning}): {failure.summary}")


if __name__ == "__main__":
    main(*sys.argv[1:])
