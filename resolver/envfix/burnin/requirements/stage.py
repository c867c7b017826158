"""Runs the requirements stage."""

import shutil
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from envfix.base import records
from envfix.base.progress import Progress
from envfix.base.text import join_names, plural, shortened
from envfix.burnin.commands import guarded_folder
from envfix.burnin.plan import REQUIREMENTS, BurninOptions
from envfix.burnin.report import StageReport, Status
from envfix.burnin.requirements import extensions, judging, sources
from envfix.burnin.requirements.importing import Imported, ImportFailure, import_all
from envfix.burnin.requirements.order import TORCH, BothOrders, Groups, indirect_wheels
from envfix.burnin.requirements.outcome import ImportResults, ImportRow, ImportTargets
from envfix.burnin.requirements.targets import modules_to_import, probes_of
from envfix.check.conflicts import Dependencies
from envfix.check.extension_fit import incompleteness
from envfix.environment import activation
from envfix.environment.package import InstalledPackage
from envfix.environment.prefix import python_of
from envfix.environment.survey import survey
from envfix.host.model import Host
from envfix.knowledge.conditions import Situation
from envfix.knowledge.database import Database
from envfix.knowledge.facts import facts_of
from envfix.knowledge.finding import Finding, Skipped, errors_among, ranked
from envfix.knowledge.observations import observed
from envfix.packages.stack import normalised

_SOURCE = "the project's imports"  # the group that is no requirement


class RequirementsStage:
    """`options.proven` may hold keys of an earlier `ImportResults.passes`."""

    def __init__(
        self,
        db: Database,
        host: Host,
        prefix: Path,
        wanted: ImportTargets,
        options: BurninOptions,
        environ: Mapping[str, str],
    ) -> None:
        self._started = time.monotonic()
        self._db, self._prefix, self._wanted, self._options = db, prefix, wanted, options
        self._environ = activation.activated(prefix, environ)
        self._survey = survey(prefix, self._environ)
        self._situation = Situation(facts_of(host, 0), self._survey.stack, self._environ)
        self._lacking = judging.lacking_here(host, self._environ, is_for_gpus=wanted.is_for_gpus)
        self._environment = replace(
            self._survey.environment.snapshot(),  # it is read after a change is taken back
            renamed=db.names.pypi_names,
            stand_ins=db.imports.stand_ins,
        )
        uses_gpus = wanted.is_for_gpus and options.gpus != 0
        self._gpus = host.usable_gpus if uses_gpus else ()
        self._untried: list[Skipped] = []
        self._local = dict(self._local_projects())
        self._findings: list[Finding] = []
        self._failures: dict[str, ImportFailure] = {}
        self._passes: dict[str, tuple[str, ...]] = {}

    def run(self, progress: Progress) -> ImportResults:
        environment = self._environment
        packages = self._packages()
        modules = {
            name: modules_to_import(self._db, environment, package) if package else []
            for name, package in packages.items()
        }
        uses = self._uses()
        groups = {_SOURCE: [use.target for use in uses]} if uses else {}  # the longest goes first
        for name, own in modules.items():
            package = packages[name]
            if package and own and _proof_key(name) not in self._options.proven:
                targets = [
                    *own,
                    *(each for one in own for each in probes_of(self._db, environment, one)),
                ]
                targets += extensions.extension_targets(self._db, package, has_gpu=bool(self._gpus))
                targets += self._wanted.further.get(name, ())
                if self._is_extension(package):  # which cannot load before torch's libraries
                    targets.insert(0, "torch")
                groups[name] = list(dict.fromkeys(targets))
        trials = {name: each for name, each in packages.items() if each and name in groups}
        indirect = {
            key: each
            for each in indirect_wheels(self._db, environment, packages.values())
            if _proof_key(key := f"{each.name}, {TORCH}") not in self._options.proven
        }
        orders = BothOrders(self._db, environment, trials | indirect)
        extended = orders.added_to(groups)
        imported, of_order, folder = self._import(extended, orders, progress)

        rows = [
            self._judge(name, package, modules[name], imported.get(name))
            for name, package in packages.items()
        ]
        rows = [self._with_gpu_code(row, packages[row.name]) for row in rows]
        for key, package in indirect.items():
            if key in of_order:
                row = ImportRow(package.name, package.version, "pass", (of_order[key].after,))
                rows.append(self._with_order(row, of_order[key]))
            elif key in imported:  # if it fails on its own, nothing may ever import it
                self._passes[_proof_key(key)] = imported[key].sought
        rows = [self._with_order(row, of_order.get(row.name)) for row in rows]
        self._findings += incompleteness(self._prefix)
        for name, reason in self._wanted.left_out.items():
            rows.append(ImportRow(name, None, "skipped", detail=f"it is not in the lock: {reason}"))
        left_out = set(map(normalised, self._wanted.left_out))
        if found := list(map(str, Dependencies(self._db, self._survey).conflicts(left_out))):
            self._findings.append(observed("requirements-conflict", shortened(found)))
        if uses and (unmet := list(self._unmet(uses, imported[_SOURCE], rows))):
            self._findings.append(observed("source-import-unmet", shortened(unmet), "likely"))
        if folder and not self._failures and not self._options.log_dir:
            shutil.rmtree(folder, ignore_errors=True)
            folder = None
        findings = ranked(self._findings)
        return ImportResults(
            stage=self._stage_report(rows, findings, has_run=bool(extended)),
            findings=findings,
            skipped=(
                *(Skipped(row.name, row.detail or "") for row in rows if row.result == "skipped"),
                *self._untried,
            ),
            failures=self._failures,
            passes=self._passes,
            environment=environment,
            logs=str(folder) if folder else None,
        )

    def _local_projects(self) -> Iterator[tuple[InstalledPackage, tuple[str, ...]]]:
        for package in self._environment.packages:
            if package.source and package.source.resolve() in self._wanted.local:
                yield package, self._wanted.local[package.source.resolve()]

    def _packages(self) -> dict[str, InstalledPackage | None]:
        """A local project's own requirements are the user's too."""
        environment = self._environment
        found = {name: environment.named(name) for name in self._wanted.names}
        for project, extras in self._local.items():
            needed = environment.requirements_of(project, extras)
            for package in (project, *(environment.providing(each.name) for each in needed)):
                if package and package not in found.values():
                    found[package.name] = package
        return found

    def _uses(self) -> list[sources.Use]:
        if self._wanted.source is None:
            return []
        own, others = set(), set()
        for package in self._environment.packages:
            names = {module.partition(".")[0] for module in package.modules}
            if package in self._local:
                own |= names
            else:
                others |= names
        uses = sources.foreign_uses(self._db, self._wanted.source, others)
        return [use for use in uses if use.top_level not in own]

    def _import(
        self, groups: Groups, orders: BothOrders, progress: Progress
    ) -> tuple[dict[str, Imported], dict[str, ImportFailure], Path | None]:
        if not groups:
            return {}, {}, None
        python, options = python_of(self._prefix), self._options
        with (
            progress.step(f"Burn-in: {REQUIREMENTS}", len(groups)) as advance,
            guarded_folder(options.log_dir) as folder,
        ):

            def run(these: Groups) -> dict[str, Imported]:
                return import_all(these, python, folder, self._environ, options, advance)

            return *orders.separate(run(groups), run), folder

    def _judge(
        self,
        name: str,
        package: InstalledPackage | None,
        modules: list[str],
        imported: Imported | None,
    ) -> ImportRow:
        if package is None:
            self._findings.append(observed("requirement-incomplete", [f"{name} is not installed"]))
            self._failures[name] = ImportFailure(name)
            return ImportRow(name, None, "fail", detail="it is not installed")
        row = ImportRow(name, package.version, "pass", tuple(modules))
        if imported is None:
            return replace(row, detail="it passed before" if modules else "it has no module")
        row = replace(row, seconds=round(imported.seconds, 2))
        has_tried_all = not imported.failures
        imported, has_bad_kernel = self._without_kernels(package, imported)
        if has_bad_kernel:
            return replace(row, result="fail", detail="its kernel fails")
        if not imported.failures:
            if has_tried_all and package not in self._local:  # whose source changes unseen
                self._passes[_proof_key(name)] = imported.sought
            return row

        real = [each for each in imported.failures if not self._obstacle(package, each)]
        if not real:
            failure = imported.failures[0]
            reason = f"{self._obstacle(package, failure)} ({failure.summary})"
            return replace(row, result="skipped", detail=reason)
        failure = real[0]
        finding = judging.finding_for(self._db, self._situation, str(package), failure)
        # Of several modules, none is known to be the one that matters.
        failed = {each.target for each in imported.failures}
        if failed < set(modules) and not package.is_empty and all(each.chain for each in real):
            self._findings.append(observed("requirement-partly-fails", finding.evidence, "likely"))
            return replace(row, result="warn", detail=failure.summary)
        self._findings.append(finding)
        self._failures[name] = failure
        return replace(row, result="fail", detail=failure.summary)

    def _with_order(self, row: ImportRow, failure: ImportFailure | None) -> ImportRow:
        if failure is None or row.result == "fail":
            return row
        self._passes.pop(_proof_key(row.name), None)
        package, detail = f"{row.name} {row.version}", f"`{failure.statement}`: {failure.summary}"
        finding = judging.finding_for(self._db, self._situation, package, failure)
        self._findings.append(finding)
        if finding.severity != "error":
            return replace(row, result="warn", detail=detail)
        self._failures[row.name] = failure
        return replace(row, result="fail", detail=detail)

    def _without_kernels(
        self, package: InstalledPackage, imported: Imported
    ) -> tuple[Imported, bool]:
        """Its failed imports alone, and whether a kernel has failed after they all worked."""
        others = tuple(each for each in imported.failures if not extensions.is_kernel(each))
        finding = None
        for failure in imported.failures if not others else ():
            finding = extensions.kernel_finding(package, failure)
            if finding:
                self._findings.append(finding)
            else:
                self._untried.append(Skipped(f"a kernel of {package.name}", failure.summary))
        return replace(imported, failures=others), finding is not None

    def _is_extension(self, package: InstalledPackage) -> bool:
        is_compiled = package.name in self._wanted.compiled or (
            package in self._local and bool(self._wanted.compiled)
        )
        return is_compiled or self._db.extensions.named(package.name) is not None

    def _with_gpu_code(self, row: ImportRow, package: InstalledPackage | None) -> ImportRow:
        if package is None or row.result == "fail" or not self._wanted.is_for_gpus:
            return row
        if not self._is_extension(package):
            return row
        here = sorted({gpu.compute_capability or "" for gpu in self._gpus} - {""})
        capabilities = here or self._wanted.capabilities
        folder = package.source if package in self._local else None
        code = extensions.gpu_code_of(package, folder)
        finding = extensions.code_finding(self._db, package, code, capabilities, folder)
        if finding is None:
            return replace(row, detail=row.detail or extensions.in_words(code)) if code else row
        self._findings.append(finding)
        self._passes.pop(_proof_key(row.name), None)
        return replace(
            row,
            result="fail" if finding.severity == "error" else "warn",
            detail=finding.evidence[0],
        )

    def _obstacle(self, package: InstalledPackage | None, failure: ImportFailure) -> str | None:
        lacking = self._lacking
        if package and package.name in self._db.torch_family:  # these have builds for the CPU
            lacking = lacking - {"cuda-build"}
        if reason := judging.obstacle_in(self._db, failure.text, lacking):
            return reason
        module = normalised(judging.missing_module(failure) or "")
        if module in map(normalised, self._wanted.left_out):
            return f"it needs {module}, which is not in the lock"
        return None

    def _unmet(
        self, uses: Sequence[sources.Use], imported: Imported, rows: Sequence[ImportRow]
    ) -> Iterator[str]:
        """One line for each thing that is wrong, unless a requirement's row has told it."""
        told = {
            module.partition(".")[0]
            for row in rows
            if row.result in ("fail", "skipped")
            for module in row.modules
        }
        by_target = {use.target: use for use in uses}
        gone: dict[str, str] = {}
        absent: dict[str, str] = {}
        for failure in imported.failures:
            use = by_target[failure.target]
            if use.top_level in told or self._obstacle(None, failure):
                continue
            if judging.missing_module(failure) != use.top_level:
                line = f"{use.where}: `{failure.statement}`: {failure.summary}"
                gone.setdefault(failure.summary, line)
            elif not use.is_deferred:
                absent.setdefault(use.top_level, f"{use.where}: nothing provides {use.top_level}")
        yield from (*gone.values(), *absent.values())

    def _stage_report(
        self, rows: Sequence[ImportRow], findings: Sequence[Finding], *, has_run: bool
    ) -> StageReport:
        figures = {"requirements": records.plain(rows)}
        counts = Counter(row.result for row in rows if row.modules or row.result != "pass")
        status: Status = "pass"
        if errors_among(findings):
            status = "fail"
        elif findings or counts["skipped"]:
            status = "warn"
        elif self._options.proven and not has_run:
            return StageReport(REQUIREMENTS, "not run", None, "nothing new to import", figures)
        parts = [f"{counts['pass']} of {counts.total()} import"]
        if findings and counts["pass"] == counts.total():
            parts[0] += f", but see [{findings[0].id}]"
        if self._failures:
            parts.append(f"not {join_names(self._failures)}")
        if counts["skipped"]:
            parts.append(f"{counts['skipped']} skipped")
        if without := len(rows) - counts.total():
            parts.append(f"{plural(without, 'package')} without a module")
        seconds = round(time.monotonic() - self._started, 2)
        return StageReport(REQUIREMENTS, status, seconds, "; ".join(parts), figures)


def _proof_key(name: str) -> str:
    return f"{REQUIREMENTS}:{name}"
