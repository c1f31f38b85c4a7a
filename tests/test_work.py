"""Work that is uncommitted when a session starts is never lost, staged or committed."""

import os
import shutil

import pytest
from test_git import ROT13, by_hand, commit_all, committed, no_user_config, put, status  # noqa: F401

from mesh_bus.errors import GitError, Refused
from mesh_bus.git import repo as repo_module
from mesh_bus.git.repo import checkout_running, is_repo, obeyed_paths, tracked_memos
from mesh_bus.nodes import mirror
from mesh_bus.nodes.commit import commit_work
from mesh_bus.nodes.work import Work

both_ways = pytest.mark.parametrize("tools", [True, False], ids=["file tools", "process"])


def contents(folder):
    return {str(file.relative_to(folder)): file.read_text() for file in folder.rglob("*") if file.is_file()}


@pytest.fixture
def node(tmp_path):
    return commit_all(tmp_path / "node", {"a": "a\n", "b": "b\n", "src/c": "c\n", ".gitignore": ".env\nbuild/\n"})


@pytest.fixture
def begin(tmp_path):
    started = []

    def begin(root, own=None, hidden=()):
        started.append(tmp_path / f"home/session-{len(started)}")
        return Work.begin(root, started[-1], tmp_path / "home/mirror", hidden=hidden, own=own or {})

    return begin


def write(work, root, files, tools=True):
    for name, text in files.items():
        if tools:
            work.before_write(name)
        put(root, {name: text})
        if tools:
            work.after_write(name)


def session(work, root, files, tools):
    write(work, root, files, tools)
    return work.end(only_written=tools)


def commit(root, changes, memos=(), hidden=()):
    return commit_work(root, changes.files, memos, "Done", hidden=hidden)


@both_ways
def test_only_the_sessions_changes_and_the_memo_are_committed(node, begin, tools):
    put(node, {"a": "staged\n", "b": "unstaged\n", "notes": "untracked\n"})
    by_hand(node, "add", "a")
    changes = session(begin(node), node, {"src/c": None, "src/new": "new\n"}, tools)
    put(node, {"memos/archive/m.md": "memo", "memos/incoming/other.md": "memo"})
    made, left_out = commit(node, changes, ["memos/archive/m.md", "memos/incoming/m.md"])
    assert made and not left_out
    assert (changes.changed, changes.mixed, changes.kept) == (("src/c", "src/new"), (), None)
    assert committed(node) == {"src/c", "src/new", "memos/archive/m.md"}
    assert status(node) == {"M  a", " M b", "?? notes", "?? memos/incoming/other.md"}


@both_ways
def test_dirty_and_ignored_files_that_a_session_changes_are_kept_and_left_out(node, begin, tools):
    mine = {"a": "staged\n", "b": "unstaged\n", "odd \n*/ü": "untracked\n", ".env": "KEY=1\n"}
    put(node, {**mine, "src/c": None})
    by_hand(node, "add", "a")
    edits = {"a": "STAGED\n", "b": None, "odd \n*/ü": "x", ".env": "KEY=2\n", "src/c": "back\n"}
    changes = session(begin(node), node, edits, tools)
    assert set(changes.mixed) == set(edits)
    assert contents(changes.kept) == mine
    assert commit(node, changes) == (None, ())
    assert by_hand(node, "show", ":a") == "staged\n"


@both_ways
def test_an_edit_that_git_was_told_to_overlook_is_still_the_operators(node, begin, tools):
    by_hand(node, "update-index", "--assume-unchanged", "a")
    put(node, {"a": "local\n"})
    changes = session(begin(node), node, {"a": "session\n"}, tools)
    assert (changes.files, contents(changes.kept)) == ({}, {"a": "local\n"})


def test_the_operators_edits_during_a_session_without_processes_stay_theirs(node, begin):
    work = begin(node)
    put(node, {"a": "operator\n", "b": "operator\n", "build/x": "operator\n"})
    write(work, node, {"b": "session\n", "build/x": "session\n", "src/c": "session\n", "new": "session\n"})
    put(node, {"new": "operator on top\n"})
    changes = work.end(only_written=True)
    assert set(changes.files) == {"src/c"}
    assert changes.mixed == ("b", "build/x", "new")
    assert contents(changes.kept) == {"b": "operator\n", "build/x": "operator\n"}


def test_each_of_the_operators_versions_is_kept_when_they_take_turns_with_a_session(node, begin):
    work = begin(node)
    for turn in ("first\n", "second\n"):
        put(node, {"a": turn})
        write(work, node, {"a": "session\n"})
    assert contents(work.end(only_written=True).kept) == {"a": "second\n", "a.~1~": "first\n"}


def test_a_file_that_a_command_and_then_a_tool_changed_is_the_sessions(node, begin):
    work = begin(node)
    work.before_process()
    put(node, {"a": "formatted\n"})
    write(work, node, {"a": "edited\n"})
    assert set(work.end(only_written=False).files) == {"a"}


@both_ways
def test_earlier_sessions_of_the_memo_count_as_its_work_unless_edited_since(node, begin, tools):
    first = session(begin(node), node, {"a": "1\n", "b": "1\n", "new": "1\n", "src/c": None}, tools)
    put(node, {"b": "operator\n"})
    second = session(begin(node, first.files), node, {"a": "2\n"}, tools)
    assert (second.changed, second.mixed) == (("a",), ())
    commit(node, second)
    assert committed(node) == {"a", "new", "src/c"}


def test_files_edited_or_staged_before_the_commit_are_left_out(node, begin):
    changes = session(begin(node), node, {"a": "1\n", "b": "1\n", "src/c": "1\n"}, True)
    put(node, {"a": "operator\n"})
    by_hand(node, "add", "b")
    assert commit(node, changes)[1] == ("a", "b")
    assert status(node) == {" M a", "M  b"}


def test_a_crash_between_branch_and_index_is_mended_by_the_retry(node, begin):
    changes = session(begin(node), node, {"a": "1\n", "new": "1\n", "b": None}, True)
    index = (node / ".git/index").read_bytes()
    commit(node, changes)
    (node / ".git/index").write_bytes(index)
    assert commit(node, changes) == (None, ())
    assert not status(node)


@both_ways
def test_a_session_that_was_cut_off_can_be_ended_after_later_ones(node, begin, tools, tmp_path):
    put(node, {"notes": "mine\n"})
    work = begin(node)
    write(work, node, {"notes": "gone\n", "a": "1\n"}, tools)
    begin(node).end(only_written=True)
    changes = Work.load(work.folder).end(only_written=tools)
    assert (set(changes.files), contents(changes.kept)) == ({"a"}, {"notes": "mine\n"})
    assert Work.load(work.folder).end(only_written=tools) == changes
    assert Work.load(tmp_path / "never") is None


def test_mid_merge_the_conflict_is_kept_and_the_commit_waits(node, begin):
    by_hand(node, "switch", "-c", "side")
    commit_all(node, {"a": "side\n"})
    by_hand(node, "switch", "main")
    commit_all(node, {"a": "main\n"})
    by_hand(node, "merge", "side", check=False)
    changes = session(begin(node), node, {"a": "resolved\n", "b": "1\n"}, False)
    assert "<<<<<<<" in contents(changes.kept)["a"]
    with pytest.raises(GitError, match="merge"):
        commit(node, changes)
    by_hand(node, "commit", "-qim", "merged", "a")
    commit(node, changes)
    assert committed(node) == {"b"}


@both_ways
def test_a_node_without_a_repo_works_and_keeps_what_was_there(tmp_path, begin, tools):
    root = tmp_path / "plain"
    put(root, {"a": "mine\n", "b": "b\n", "memos/incoming/m.md": "memo"})
    changes = session(begin(root), root, {"a": "ours\n", "new": "1\n", "memos/outgoing/x.md": "x"}, tools)
    assert (changes.changed, contents(changes.kept)) == (("a", "new"), {"a": "mine\n"})
    assert commit(root, changes) == (None, ())


def test_a_node_in_a_subfolder_commits_only_within_it(node, begin):
    work = begin(node / "src")
    put(node, {"a": "outside\n"})
    changes = session(work, node / "src", {"c": "1\n"}, False)
    commit(node / "src", changes)
    assert committed(node) == {"src/c"}
    assert "-c\n+1\n" in (work.folder / "changes.diff").read_text()


def test_a_node_never_uses_the_repo_of_the_home_or_another_node(node, begin):
    put(node, {"build/x": "x", "beside/x": "x"})
    assert is_repo(node) and is_repo(node / "src", [node / "beside"])
    assert not is_repo(node / "build") and not is_repo(node / "src", [node])
    changes = session(begin(node / "src", hidden=[node]), node / "src", {"new": "1\n"}, False)
    assert commit(node / "src", changes, hidden=[node]) == (None, ())


def test_a_node_nested_in_this_one_is_neither_copied_nor_committed(node, begin, tmp_path):
    put(node, {"client/secret": "theirs\n"})
    changes = session(begin(node, hidden=[node / "client"]), node, {"client/secret": "edited\n"}, False)
    assert not changes.changed
    assert "theirs\n" not in contents(tmp_path / "home").values()


@pytest.mark.parametrize("submodule", [True, False])
def test_a_nested_repos_work_is_saved_and_its_filters_never_run(node, begin, tmp_path, submodule):
    inner = commit_all(node / "inner", {"f": "1\n", ".gitattributes": "* filter=x\n"})
    if submodule:
        commit_all(node, {})
    by_hand(inner, "config", "filter.x.clean", f"touch {tmp_path}/ran; cat")
    put(inner, {"f": "2\n"})
    changes = session(begin(node), node, {"inner/f": "3\n", "inner/new": "1\n", "a": "1\n"}, False)
    commit(node, changes)
    assert not (tmp_path / "ran").exists()
    assert (contents(changes.kept), committed(node)) == ({"inner/f": "2\n"}, {"a"})


@both_ways
def test_editing_gitignore_does_not_get_ignored_files_committed(node, begin, tools):
    put(node, {".env": "KEY=1\n", "build/key": "1\n", "build/other": "1\n"})
    changes = session(begin(node), node, {".gitignore": "", "build/other": "2\n"}, tools)
    commit(node, changes)
    assert committed(node) == {".gitignore"}


def test_an_ignored_memo_is_not_committed(node, begin):
    commit_all(node, {".gitignore": "memos/\n"})
    changes = session(begin(node), node, {"a": "1\n"}, True)
    put(node, {"memos/archive/m.md": "memo"})
    commit(node, changes, ["memos/archive/m.md"])
    assert committed(node) == {"a"}


@pytest.fixture
def encrypted(node):
    by_hand(node, "config", "filter.crypt.clean", ROT13)
    by_hand(node, "config", "filter.crypt.smudge", ROT13)
    return commit_all(node, {".gitattributes": "*.vault filter=crypt\n", "x.vault": "secret\n"})


@both_ways
def test_an_encrypted_file_is_committed_encrypted_and_no_ciphertext_is_in_the_diff(encrypted, begin, tools):
    work = begin(encrypted)
    commit(encrypted, session(work, encrypted, {"x.vault": "abc\n"}, tools))
    assert by_hand(encrypted, "cat-file", "blob", "HEAD:x.vault") == "nop\n"
    text = (work.folder / "changes.diff").read_text()
    assert "x.vault" in text and "frperg" not in text


@both_ways
@pytest.mark.parametrize("rules", ["", None])
def test_dropping_a_filter_does_not_get_a_file_committed_in_clear(encrypted, begin, tools, rules):
    edits = {".gitattributes": rules, "x.vault": "abc\n", "new.vault": "abc\n", "a": "1\n"}
    changes = session(begin(encrypted), encrypted, edits, tools)
    _, left_out = commit(encrypted, changes)
    assert committed(encrypted) == {"a"}
    assert {*left_out, *changes.mixed} == {".gitattributes", "new.vault", "x.vault"}


def test_a_filter_that_the_operator_has_not_committed_yet_cannot_be_dropped_either(node, begin):
    put(node, {".gitattributes": "*.vault filter=crypt\n"})
    assert not session(begin(node), node, {".gitattributes": "", "new.vault": "abc\n"}, False).files


def test_links_are_saved_and_shown_as_links(node, begin, tmp_path):
    put(tmp_path, {"outside/c": "secret\n"})
    (node / "mine").symlink_to(tmp_path / "outside/c")
    os.mkfifo(node / "pipe")
    work = begin(node)
    shutil.rmtree(node / "src")
    (node / "src").symlink_to(tmp_path / "outside")
    changes = session(work, node, {"binary": "\0", "a": "new\n"}, False)
    commit(node, changes)
    assert committed(node) == {"a", "binary", "src", "src/c"}
    assert not any("secret" in text for text in contents(tmp_path / "home").values())
    text = (work.folder / "changes.diff").read_text()
    assert "--- a/a\n+++ b/a\n@@ -1 +1 @@\n-a\n+new\n" in text
    assert "binary: added; binary\n" in text and "src: added; a link\n" in text


def test_an_unchanged_file_is_copied_once_and_old_copies_are_dropped(node, begin, tmp_path):
    def copies():
        begin(node).end(only_written=True)
        return {file.read_text(): file.stat().st_ctime_ns for file in (tmp_path / "home/mirror/copies").iterdir()}

    put(node, {"steady": "steady", "moving": "1"})
    first = copies()
    put(node, {"moving": "2"})
    second = copies()
    assert set(second) == {"steady", "2"} and first["steady"] == second["steady"]


def test_what_is_too_large_to_save_is_frozen(node, begin, monkeypatch):
    monkeypatch.setattr(mirror, "FILE_BYTES", 100)
    monkeypatch.setattr(mirror, "TOTAL_FILES", 10)
    put(node, {"huge": "x" * 101, "notes": "mine", **{f"src/data/{n}/f": "x" for n in range(20)}})
    work = begin(node)
    assert work.frozen == ("huge", "src/data")
    with pytest.raises(Refused, match="read-only"):
        work.before_write("src/data/1/f")
    assert not work.end(only_written=False).changed


def test_many_frozen_files_become_their_folder():
    assert mirror.few({"big", *(f"media/video/{n}" for n in range(100))}) == ("big", "media/video")


def test_tracked_memos_follow_the_index_and_start_no_process_while_it_stands(node, tmp_path, monkeypatch):
    assert tracked_memos(node) == frozenset()
    commit_all(node, {"memos/incoming/a.md": "", "memos/outgoing/b.md": "", "memos/archive/c.md": ""})
    assert tracked_memos(node) == {"memos/incoming/a.md", "memos/outgoing/b.md"}
    monkeypatch.setattr(repo_module, "git", None)
    assert len(tracked_memos(node)) == 2
    assert tracked_memos(tmp_path) == frozenset()


def test_only_a_young_index_lock_is_a_running_checkout(node):
    assert not checkout_running(node)
    put(node, {".git/index.lock": ""})
    assert checkout_running(node)
    os.utime(node / ".git/index.lock", (1, 1))
    assert not checkout_running(node)


def test_what_git_would_obey_in_the_work_tree_is_listed(node):
    assert obeyed_paths(node) == ()
    put(node, {"shared.cfg": "[core]\nhooksPath = not/yet\n", "tools/clean.py": "", "tools/hook": ""})
    (node / ".git/hooks").mkdir(exist_ok=True)
    (node / ".git/hooks/pre-push").symlink_to("../../tools/hook")
    by_hand(node, "config", "include.path", "../shared.cfg")
    by_hand(node, "config", "filter.x.clean", "python3 ./tools/clean.py %f")
    assert obeyed_paths(node) == ("not/yet", "shared.cfg", "tools/clean.py", "tools/hook")
    put(node, {"shared.cfg": "[core]\nhooksPath = .husky/_\n"})
    assert ".husky" in obeyed_paths(node)
