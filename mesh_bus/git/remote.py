"""`push: true`: a node's branch and its upstream. Nothing is ever merged, rebased or forced."""

import os
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

from mesh_bus.errors import GitError
from mesh_bus.git.commit import attributes
from mesh_bus.git.repo import find_repo
from mesh_bus.git.run import git, records


class _Branch(NamedTuple):
    top: Path
    name: str
    remote: str
    remote_ref: str
    ours: str
    theirs: str


def pull(root: Path, hidden: Collection[Path]) -> None:
    branch = _fetched(root, hidden)
    if not _commits(branch.top, branch.ours, branch.theirs):
        return
    if _commits(branch.top, branch.theirs, branch.ours):
        raise _diverged(branch)
    # In a shared repo, the other node may not have agreed to be pulled.
    others = [other for other in hidden if branch.top in other.parents and other not in root.parents]
    if any((branch.top / path).is_relative_to(other) for path in _changed(branch) for other in others):
        raise GitError(f"A pull in {branch.top} would change another node's files too. Pull there by hand.")
    plainly = ("--ff-only", "--no-autostash", "--no-overwrite-ignore", "--no-squash", "--quiet")
    try:
        git(branch.top, "-c", f"branch.{branch.name}.mergeOptions=", "merge", *plainly, branch.theirs)
    except GitError as error:
        raise GitError(f"{str(error).rstrip(':.')}. Nothing was changed; pull there by hand.") from None


def push(
    root: Path, hidden: Collection[Path], own: Callable[[str], bool], vet: Callable[[str], None] = lambda _: None
) -> str | None:
    """Returns the commit that was pushed, or None if the upstream has everything. `vet` raises to keep it back."""
    branch = _fetched(root, hidden)
    going = _commits(branch.top, branch.theirs, branch.ours)
    if not going:
        return None
    if foreign := [commit for commit in going if not own(commit)]:
        raise GitError(
            f"{branch.top} was not pushed: {len(foreign)} commit(s) that the bus did not make would go too, "
            f"such as {foreign[0][:10]}. Push them yourself when they are ready."
        )
    if _commits(branch.top, branch.ours, branch.theirs):
        raise _diverged(branch)
    if any("lfs" in value for value in attributes(branch.top, _changed(branch), "filter").values()):
        raise GitError(
            f"{branch.top} was not pushed: Git LFS uploads from a hook, and the bus runs none. Push by hand."
        )
    vet(branch.ours)
    # The commit that was examined, not the branch, which the operator may have moved since.
    git(branch.top, "push", "--quiet", "--no-follow-tags", "--", branch.remote, f"{branch.ours}:{branch.remote_ref}")
    return branch.ours


def _fetched(root: Path, hidden: Collection[Path]) -> _Branch:
    """The current branch, and where its upstream is now: the tracking ref may be out of date in either direction."""
    repo = find_repo(root, hidden)
    if repo is None:
        raise GitError(f"{root} is not a git repo. Make it one, or remove `push: true` from mesh.yaml.")
    top = repo.top
    ref = _line(top, "symbolic-ref", "--quiet", "HEAD", ok=(0, 1))
    if not ref:
        raise GitError(f"{top} is on no branch. Finish the rebase there, or switch to a branch.")
    name = ref.removeprefix("refs/heads/")
    form = "--format=%(objectname)%00%(upstream)%00%(upstream:remotename)%00%(upstream:remoteref)"
    ours, tracking, remote, remote_ref = (_line(top, "for-each-ref", form, ref) or "\0\0\0").split("\0")
    if not tracking.startswith("refs/remotes/"):
        raise GitError(f"The branch {name} in {top} has no upstream. Give it one with `git push -u REMOTE {name}`.")
    for side in ((), ("--push",)):
        url = _line(top, "remote", "get-url", *side, "--", remote).removeprefix("file://")
        if ":" not in url.partition("/")[0] and (top / os.path.expanduser(url)).resolve().is_relative_to(root):
            raise GitError(f"The remote {remote} lies inside {root}, where a session could give it hooks. Move it.")
    git(top, "fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--", remote, f"+{remote_ref}:{tracking}")
    return _Branch(top, name, remote, remote_ref, ours, _line(top, "rev-parse", "--verify", tracking))


def _line(top: Path, *args: str, ok: Collection[int] = (0,)) -> str:
    return os.fsdecode(git(top, *args, ok=ok)).rstrip("\n")


def _commits(top: Path, after: str, until: str) -> list[str]:
    return [] if after == until else _line(top, "rev-list", f"{after}..{until}", "--").split()


def _changed(branch: _Branch) -> list[str]:
    return records(git(branch.top, "diff-tree", "-r", "-z", "--name-only", branch.ours, branch.theirs))


def _diverged(branch: _Branch) -> GitError:
    return GitError(
        f"The branch {branch.name} in {branch.top} and its upstream both have new commits. Merge or rebase it by hand."
    )
