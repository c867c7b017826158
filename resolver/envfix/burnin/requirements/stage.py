"""Runs the requirements stage."""

import re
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
from envfix.burnin.requirements import exercises, extensions, judging
from envfix.burnin.requirements.deeper import deeper_targets, meaning_of
from envfix.burnin.requirements.entry_points import EntryPointProof, EntryPointResults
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
from envfix.project.code.repository import Repository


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
        self._db, self._prefix, self._wanted = db, prefix, wanted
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
        self._options = options if self._gpus else replace(options, gpus=0)
        self._untried: list[Skipped] = []
        self._unsettled: set[str] = set()  # the next proof tries these again
        self._local = dict(self._local_projects())
        folder = wanted.source or wanted.code
        self._code = Repository(folder, db.imports.not_source) if folder else None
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
        entry_points = None
        if self._code and self._wanted.source:
            entry_points = EntryPointProof(self._db, environment, self._code, self._wanted)
        groups = {  # the longest go first
            name: targets
            for name, targets in (entry_points.groups.items() if entry_points else ())
            if _proof_key(name) not in self._options.proven
        }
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
        extended = dict(orders.added_to(groups))
        for name, package in trials.items():
            if package not in self._local:  # whose modules may well be scripts
                deeper = deeper_targets(
                    self._db,
                    environment,
                    modules[name],
                    reads_functions=self._wanted.reads_functions,
                )
                extended[name] = [*extended[name], *deeper]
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
        starts = entry_points.judge(imported, self._excuse) if entry_points else EntryPointResults()
        self._findings += starts.findings
        self._untried += starts.skipped
        self._passes |= {_proof_key(name): each.sought for name, each in starts.passed.items()}
        failed = {packages.get(name) for name in self._failures} - {None}
        for name, failure in starts.failures.items():
            if environment.named(name) not in failed:
                self._failures.setdefault(name, failure)
        if folder and not self._failures and not self._options.log_dir:
            shutil.rmtree(folder, ignore_errors=True)
            folder = None
        findings = ranked(self._findings)
        return ImportResults(
            stage=self._stage_report(rows, starts.rows, findings, has_run=bool(extended)),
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

            imported = run(groups)
            # An exercise that fails only on a GPU may be at fault itself.
            again = {name: groups[name] for name in imported if self._fails_on_gpu(imported[name])}
            on_cpu = replace(options, gpus=0)
            for name, result in import_all(again, python, folder, self._environ, on_cpu).items():
                imported[name] = self._without_failures_on_gpu(name, imported[name], result.used)
            return *orders.separate(imported, run), folder

    def _fails_on_gpu(self, imported: Imported) -> bool:
        return bool(self._gpus) and any(
            each.is_use and not (each.root and each.root.kind == "NotOffered")
            for each in imported.deeper
        )

    def _without_failures_on_gpu(
        self, name: str, imported: Imported, used_on_cpu: Sequence[str]
    ) -> Imported:
        """Those stay that the database knows."""
        left = []
        for failure in imported.deeper:
            is_known = judging.known_finding(self._db, self._situation, failure, [])
            if failure.target in used_on_cpu and not is_known:
                self._untried.append(Skipped(f"{name} on the GPU", str(failure)))
                self._unsettled.add(name)
            else:
                left.append(failure)
        return replace(imported, deeper=tuple(left))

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
            detail = "it passed before" if modules else "it has no module"
            is_used = package not in self._local and any(map(exercises.steps_of, modules))
            return replace(row, detail=detail, is_used=is_used)
        row = replace(row, seconds=round(imported.seconds, 2))
        has_tried_all = not imported.failures
        imported, has_bad_kernel = self._without_kernels(package, imported)
        if has_bad_kernel:
            return replace(row, result="fail", detail="its kernel fails")
        if not imported.failures:
            row = self._with_deeper(row, package, imported)
            is_settled = has_tried_all and row.result == "pass" and name not in self._unsettled
            if is_settled and package not in self._local:  # whose source changes unseen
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

    def _with_deeper(
        self, row: ImportRow, package: InstalledPackage, imported: Imported
    ) -> ImportRow:
        """For a package that can be imported."""
        row = replace(row, is_used=bool(imported.used))
        for failure in imported.deeper:
            meaning = meaning_of(self._db, self._environment, package, failure)
            if failure.target in self._wanted.failed_before:
                meaning = "clash"
            if meaning == "optional" or (not failure.is_use and self._obstacle(package, failure)):
                continue
            if meaning == "not tried" or self._obstacle(package, failure):
                self._untried.append(Skipped(f"a use of {package}", f"not tried: {failure}"))
                self._unsettled.add(row.name)
            elif self._is_unused(failure):
                self._findings.append(observed("unused-feature-fails", [f"{package}: {failure}"]))
                row = replace(row, result="warn", detail=failure.summary)
            else:
                finding = judging.finding_for(self._db, self._situation, str(package), failure)
                self._findings.append(finding)
                self._failures[row.name] = failure
                if failure.is_function:
                    return replace(row, result="warn", detail=failure.summary)
                return replace(row, result="fail", detail=failure.summary, is_used=False)
        return row

    def _is_unused(self, failure: ImportFailure) -> bool:
        step = exercises.step_of(failure.target)
        words = step.api if step else re.split("[.:]", failure.target)[-1:]
        return self._code is not None and self._code.never_mentions(words)

    def _with_order(self, row: ImportRow, failure: ImportFailure | None) -> ImportRow:
        if failure is None or row.result == "fail":
            return row
        self._passes.pop(_proof_key(row.name), None)
        package, detail = f"{row.name} {row.version}", str(failure)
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

    def _excuse(self, failure: ImportFailure) -> str | None:
        """For an entry point. In an environment for the CPU, one that needs a GPU cannot start."""
        of_gpus = () if self._wanted.is_for_gpus else ("gpu", "cuda-build")
        return judging.obstacle_in(self._db, failure.text, self._lacking.difference(of_gpus))

    def _stage_report(
        self,
        rows: Sequence[ImportRow],
        starts: Mapping[str, str],
        findings: Sequence[Finding],
        *,
        has_run: bool,
    ) -> StageReport:
        figures = {"requirements": records.plain(rows)}
        if starts:
            figures["entry_points"] = [{"path": x, "result": y} for x, y in starts.items()]
        findings = [each for each in findings if each.severity != "info"]
        started = sum(result == "pass" for result in starts.values())
        counts = Counter(row.result for row in rows if row.modules or row.result != "pass")
        status: Status = "pass"
        if errors_among(findings):
            status = "fail"
        elif findings or counts["skipped"] or self._unsettled or started < len(starts):
            status = "warn"
        elif self._options.proven and not has_run:
            return StageReport(REQUIREMENTS, "not run", None, "nothing new to import", figures)
        parts = [f"{counts['pass']} of {counts.total()} import"]
        if starts:
            parts.append(f"{started} of {plural(len(starts), 'entry point')} can start")
        if findings and counts["pass"] == counts.total() and started == len(starts):
            parts[0] += f", but see [{findings[0].id}]"
        if used := [row.name for row in rows if row.is_used]:
            parts.append(f"used: {join_names(used, len(used))}")
        if failed := [row.name for row in rows if row.result == "fail"]:
            parts.append(f"not {join_names(failed)}")
        if counts["skipped"]:
            parts.append(f"{counts['skipped']} skipped")
        if without := len(rows) - counts.total():
            parts.append(f"{plural(without, 'package')} without a module")
        seconds = round(time.monotonic() - self._started, 2)
        return StageReport(REQUIREMENTS, status, seconds, "; ".join(parts), figures)


def _proof_key(name: str) -> str:
    return f"{REQUIREMENTS}:{name}"
