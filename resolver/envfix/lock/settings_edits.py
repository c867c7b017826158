"""What a command has to write into a project's settings."""

from dataclasses import replace

from envfix.lock.from_settings import with_request
from envfix.lock.on_disk import FileEdit
from envfix.lock.project_locks import ProjectLocks
from envfix.lock.request import Request
from envfix.project.settings import DEFAULT_TARGET, ProjectSettings, TargetSettings


def settings_with(project: ProjectLocks, name: str, request: Request) -> ProjectSettings:
    """The project's settings, once the target `name` asks for `request`."""
    file = project.file
    settings = _with_its_files(project, with_request(project.settings, name, request, file.path))
    gains_a_target = settings.named_targets != (file.settings or ProjectSettings()).named_targets
    default = project.targets.get(DEFAULT_TARGET)
    if gains_a_target and default and default.text:  # so that it is not forgotten with its lock
        return replace(settings, targets={DEFAULT_TARGET: TargetSettings()} | settings.targets)
    return settings


def edits_for(
    project: ProjectLocks, settings: ProjectSettings, name: str, pyproject: FileEdit | None
) -> list[FileEdit]:
    """`pyproject` is the edit of `add` or `remove`. That file may hold the settings too."""
    written, edits = project.file.settings, [pyproject] if pyproject else []
    is_listed = written and name in (DEFAULT_TARGET, *written.targets)
    if settings != project.settings or not is_listed:
        edits = _with_settings_edited(project, settings, edits)
    return [edit for edit in edits if edit.before != edit.after]


def _with_its_files(project: ProjectLocks, settings: ProjectSettings) -> ProjectSettings:
    """If the user has done without a file that envfix would find, the settings say so."""
    from envfix.project.folder import candidates_in

    is_written = settings.file or candidates_in(project.folder)
    was_written = project.file.settings and project.file.settings.file is not None
    settings = replace(settings, file=(settings.file or ()) if is_written or was_written else None)
    extra = settings.extra or (None if project.settings.extra is None else ())
    return replace(settings, extra=extra)


def _with_settings_edited(
    project: ProjectLocks, settings: ProjectSettings, edits: list[FileEdit]
) -> list[FileEdit]:
    file = project.file
    written = file.settings or ProjectSettings()
    old = written
    if file.settings and settings.file == project.settings.file:
        # What envfix has found by itself need not be written down.
        found = project.settings
        old = replace(
            written,
            file=found.file,
            extra=found.extra,
            editable=found.editable,
            python=found.python,
        )
    if old.file != settings.file:  # beside a written `file`, nothing is filled in
        settings = replace(
            settings, extra=settings.extra or None, editable=settings.editable or None
        )
    text = next((each.after for each in edits if each.path == file.path), None)
    edit = FileEdit.of(file.path, file.text_for(old, settings, text))
    if file.settings is None:
        earlier = _with_its_files(project, ProjectLocks.read(project.db, project.folder).settings)
        edit = replace(edit, for_undo=file.text_for(written, earlier))
    return [*(each for each in edits if each.path != file.path), edit]
