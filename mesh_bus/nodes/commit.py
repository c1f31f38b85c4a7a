"""The one commit that a finished memo makes in its node."""

from collections.abc import Collection, Mapping
from pathlib import Path

from mesh_bus.git.commit import attributes, commit_only
from mesh_bus.git.repo import find_repo
from mesh_bus.git.run import EMAIL, git, git_on, records
from mesh_bus.nodes import tree
from mesh_bus.nodes.leaks import is_secret_file


def commit_work(
    root: Path, files: Mapping[str, str], memo_paths: Collection[str], message: str, *, hidden: Collection[Path]
) -> tuple[str | None, tuple[str, ...]]:
    """Commit the memo and its work. Returns the commit, if anything differed, and the files left out.

    Raises GitError if the commit can't be made now. Calling again is safe, also after a crash.
    """
    repo = find_repo(root, hidden)
    if repo is None:
        return None, ()
    top, prefix = repo.top, repo.prefix
    work = {prefix + path for path, known in files.items() if known == tree.fingerprint(root, path) != tree.UNREADABLE}
    work = {path for path in work if not is_secret_file(path)}
    memos = {prefix + path for path in memo_paths}
    ignored = set(git_on(top, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", paths=work | memos))
    work -= ignored | _staged(top, work, message) | _in_nested_repos(top, work)
    paths = (work | memos) - ignored
    paths -= _losing_a_filter(top, paths)
    return commit_only(top, paths, message), tuple(sorted(path for path in files if prefix + path not in paths))


def _staged(top: Path, paths: set[str], message: str) -> set[str]:
    options = ("diff", "--cached", "-z", "--name-only", "--no-renames", "--no-relative")
    staged = set(git_on(top, *options, paths=paths))
    if not staged:
        return staged
    # After a crash between the branch and the index, our own commit looks as if the operator had staged its undoing.
    last = git(top, "log", "--ignore-missing", "-1", "--format=%ce%x00%P%x00%B", "HEAD", "--").decode(errors="replace")
    committer, parent, text = last.split("\0", 2) if last else ("", "", "")
    if committer != EMAIL or text.strip() != message.strip():
        return staged
    return set(git_on(top, *options, parent, paths=staged) if parent else git_on(top, "ls-files", "-z", paths=staged))


def _in_nested_repos(top: Path, paths: set[str]) -> set[str]:
    folders = {folder for path in paths for folder in tree.folders_of(path)}
    nested = {folder for folder in folders if (top / folder / ".git").exists()}
    return {path for path in paths if tree.within(path, nested)}


def _losing_a_filter(top: Path, paths: set[str]) -> set[str]:
    """Files that an edit of .gitattributes would let into the repo unencrypted, and with them that edit."""
    rules = {path for path in paths if path.rpartition("/")[2] == ".gitattributes"}
    affected = paths | set(records(git(top, "ls-files", "-z"))) if rules else paths
    before = attributes(top, affected, "filter", staged=True)
    now = attributes(top, before, "filter")
    losing = {path for path in before if now.get(path) != before[path]}
    return losing | rules if losing else set()
