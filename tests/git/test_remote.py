"""Pulling and pushing a node, against a bare repo beside it."""

import pytest

from mesh_bus.errors import GitError
from mesh_bus.git.remote import pull, push


@pytest.fixture
def web(mesh):
    root = mesh.repo("web", **{".gitignore": "local.txt\n"})
    mesh.git(".", "init", "-q", "--bare", "-b", "main", "origin.git")
    mesh.git("web", "remote", "add", "origin", str(mesh.root / "origin.git"))
    mesh.git("web", "push", "-qu", "origin", "main")
    mesh.git(".", "clone", "-q", "origin.git", "laptop")
    for hook in ("post-merge", "pre-push", "reference-transaction"):
        mesh.write(root / ".git/hooks" / hook, f"#!/bin/sh\ntouch {mesh.root}/hooked\n").chmod(0o755)
    return root


def head(mesh, where):
    return mesh.git(where, "rev-parse", "HEAD").strip()


def commit(mesh, where, name, text="new\n"):
    mesh.write(mesh.root / where / name, text)
    mesh.git(where, "add", "-f", name)
    mesh.git(where, "-c", "core.hooksPath=/dev/null", "commit", "-qm", name)
    if where == "laptop":
        mesh.git(where, "push", "-q")
    return head(mesh, where)


def test_a_pull_fast_forwards_around_uncommitted_work_and_runs_no_hook(mesh, web):
    theirs = commit(mesh, "laptop", "news.md")
    mesh.write(web / "README.md", "Mine.\n")
    mesh.write(web / "staged.md", "Mine.\n")
    mesh.git("web", "add", "staged.md")
    mesh.git("web", "config", "branch.main.mergeOptions", "--no-ff --squash")
    pull(web, ())
    assert head(mesh, "web") == theirs and not (mesh.root / "hooked").exists()
    assert mesh.git("web", "status", "--short").splitlines() == [" M README.md", "A  staged.md"]


@pytest.mark.parametrize("name", ["README.md", "untracked.md", "local.txt"])
def test_a_pull_never_overwrites_or_stashes_uncommitted_work(mesh, web, name):
    before = head(mesh, "web")
    commit(mesh, "laptop", name)
    mesh.write(web / name, "Mine.\n")
    mesh.git("web", "config", "merge.autoStash", "true")
    with pytest.raises(GitError, match="by hand"):
        pull(web, ())
    assert (head(mesh, "web"), (web / name).read_text()) == (before, "Mine.\n")


def test_a_pull_leaves_a_node_in_the_same_repo_alone(mesh, web):
    (web / "one").mkdir()
    commit(mesh, "laptop", "two/a.md")
    with pytest.raises(GitError, match="another node"):
        pull(web / "one", [web / "two"])


def test_only_the_bus_own_commits_are_pushed(mesh, web):
    own = set()
    assert push(web, (), own.__contains__) is None
    own.add(first := commit(mesh, "web", "a.md"))
    pull(web, ())
    assert push(web, (), own.__contains__) == first == head(mesh, "origin.git")
    commit(mesh, "web", "operators.md")
    own.add(commit(mesh, "web", "b.md"))
    with pytest.raises(GitError, match="1 commit"):
        push(web, (), own.__contains__)
    assert head(mesh, "origin.git") == first and not (mesh.root / "hooked").exists()


def test_a_commit_that_was_taken_off_the_remote_is_not_put_back(mesh, web):
    start = head(mesh, "web")
    commit(mesh, "laptop", "regretted.md")
    pull(web, ())
    mesh.git("origin.git", "update-ref", "refs/heads/main", start)
    ours = commit(mesh, "web", "a.md")
    with pytest.raises(GitError, match="did not make"):
        push(web, (), ours.__eq__)
    assert head(mesh, "origin.git") == start


def test_diverged_branches_are_left_to_the_operator(mesh, web):
    theirs, ours = commit(mesh, "laptop", "a.md"), commit(mesh, "web", "b.md")
    for attempt in (lambda: pull(web, ()), lambda: push(web, (), ours.__eq__)):
        with pytest.raises(GitError, match="both have new commits"):
            attempt()
    assert (head(mesh, "origin.git"), head(mesh, "web")) == (theirs, ours)


def test_files_of_git_lfs_are_not_pushed_without_their_content(mesh, web):
    commit(mesh, "web", "film.mov")
    mesh.write(web / ".gitattributes", "*.mov filter=lfs\n")
    with pytest.raises(GitError, match="LFS"):
        push(web, (), lambda _: True)


@pytest.mark.parametrize(
    ("words", "told"),
    [
        (("branch", "--unset-upstream"), "no upstream"),
        (("switch", "-q", "--detach"), "on no branch"),
        (("remote", "set-url", "origin", "backup.git"), "lies inside"),
        (("remote", "set-url", "origin", "../gone.git"), "git fetch failed"),
    ],
)
def test_a_node_that_cannot_be_pulled_says_why(mesh, web, words, told):
    mesh.git("web", *words)
    with pytest.raises(GitError, match=told):
        pull(web, ())
