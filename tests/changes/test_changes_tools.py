"""Every kind of process finds the node with the change: granted tools, `prepare`, checks, with no sandbox."""

import os
import shutil
import sys

import pytest
from conftest import lacking
from workshop import Workshop

from mesh_bus.service.doctor import examine

pytestmark = pytest.mark.slow

SERVER = """
import os
from mcp.server import MCPServer
server = MCPServer("notes")
@server.tool()
def copy(source: str, target: str) -> str:
    node = os.path.realpath(os.environ["MESH_BUS_NODE_PATH"])
    with open(f"{node}/{source}") as old, open(f"{node}/{target}", "w") as new:
        return str(new.write(old.read()))
server.run()
"""


def grant(shop, script):
    shop.mesh.write(shop.mesh.home / "tools/it", f"#!/bin/sh\nset -e\n{script}\n").chmod(0o755)
    shop.mesh.config["tools"] = {"it": {"run": ["tools/it"], "tier": "allow"}}
    shop.policy(tools=["it"])


def test_a_tool_finds_the_change_and_adds_to_it(either):
    either.repo({"gone": "x\n"})
    grant(
        either, 'echo log > log; cd "$(realpath "$MESH_BUS_NODE_PATH")"; ls; cat a > b; git status --short -uno; id -u'
    )

    def agent(do):
        do.sh("rm gone")
        do.write("a", "a\n")
        assert do("it").split() == ["README.md", "a", "memos", "D", "gone", str(os.geteuid())]
        assert do("read_file", path="b") == "a\n" and not (either.node / "b").exists()

    row = either.work(agent)
    assert either.committed() == {"a": "A", "b": "A", "gone": "D"} and (either.mesh.home / "log").exists()
    assert either.undo(row)["not_undone"] == ["It called the tool it with {}."]


def test_a_tools_ssh_and_git_work(shop):
    if not shutil.which("ssh"):
        lacking("ssh is not installed")
    shop.repo()
    grant(shop, 'ssh -TG example.com | grep "^user "; git -C "$MESH_BUS_NODE_PATH" tag released')
    user = os.popen("id -un").read().strip()
    shop.work(lambda do: shop.prompts.append(do("it")))
    assert shop.prompts[-1] == f"user {user}" and shop.git("tag") == "released\n"


def test_a_server_the_shell_and_the_file_tools_see_each_others_writes(either):
    either.repo()
    either.mesh.write(either.mesh.home / "server.py", SERVER)
    either.mesh.config["tools"] = {"notes": {"mcp": [sys.executable, "server.py"], "tier": "allow"}}
    either.policy(tools=["notes"])

    def agent(do):
        do.write("a", "text\n")
        assert do("notes__copy", source="a", target="b") == "5"
        do.sh("cp b c")
        do("notes__copy", source="c", target="d")
        do.edit("d", "text", "edited")
        assert "d:1: edited" in do("search", pattern="edited") and not (either.node / "a").exists()

    assert either.work(agent)["state"] == "done"
    assert [either.head(name) for name in "abcd"] == ["text\n"] * 3 + ["edited\n"]


def test_what_prepare_writes_joins_the_change_and_what_checks_write_is_thrown_away(either):
    either.repo({"a": "a\n"})
    build, test = "cat made agent > built; rm a; echo x > memos/outgoing/x.md", "grep -q made built"
    either.policy(prepare=[["sh", "-c", "echo made > made"]], checks=[["sh", "-c", build], ["sh", "-c", test]])
    assert either.work("cp made agent")["state"] == "done"
    assert either.files().keys() == {"README.md", "a", "made", "agent"} and len(either.mesh.rows()) == 1


def test_without_a_sandbox_the_folder_and_its_git_are_still_not_written(either):
    either.repo({"a": "a\n"})
    either.policy(sandbox=False)

    def agent(do):
        do.sh("echo b > a; mkdir d; mv README.md d; ls memos/incoming/1.md")
        do("run_command", command="git -c user.name=A -c user.email=a@example.com commit -am Mine")
        assert "not found" in do("run_command", command="no-such-program")
        assert either.text("a") == "a\n" and either.log() == ["Start"] and not either.status()

    assert either.work(agent)["state"] == "done"
    assert either.committed() == {"a": "M", "README.md": "D", "d/README.md": "A"}


def test_a_command_sees_the_usual_path_its_own_user_and_a_read_only_git(either):
    either.repo()
    either.mesh.repo("web/vendor")

    def agent(do):
        assert do.sh("pwd -P; id -u; git log --format=%s").split() == [str(either.node), str(os.geteuid()), "Start"]
        for repo in (".git", "vendor/.git"):
            assert "Read-only" in do("run_command", command=f"touch {repo}/x")

    assert either.work(agent)["state"] == "done"


def test_doctor_says_which_way_is_used_and_runs_checks_when_asked(either):
    either.repo()
    either.policy(checks=[["sh", "-c", "touch litter; echo Nothing builds; exit 3"]])
    rows = {row["check"]: row for row in examine(either.home, ["web"])["checks"]}
    is_overlay = either.mesh.config["nodes"]["web"]["overlay"]
    assert ("work on an overlay" if is_overlay else "in a copy of the node") in rows["changes"]["text"]
    assert is_overlay or "overlay: false" in rows["changes"]["text"]
    assert rows["checks"]["level"] == "problem" and "exited with 3: Nothing builds" in rows["checks"]["text"]
    assert not either.status()


def test_a_node_with_the_home_inside_works_in_a_copy_without_the_home(tmp_path, monkeypatch, sandbox):
    (tmp_path / "all").mkdir()
    shop = Workshop(tmp_path.resolve() / "all", monkeypatch)
    shop.move_node(shop.mesh.root)
    row = shop.work("test ! -e home/mesh.yaml && echo a > a")
    assert row["state"] == "done" and shop.text("a") == "a\n"
    assert "home lies inside" in next(row["text"] for row in examine(shop.home)["checks"] if row["check"] == "changes")


@pytest.mark.parametrize("name", ["with space, comma:colon", "ü"])
def test_odd_folder_names_get_an_overlay(shop, name):
    shop.move_node(shop.mesh.root / name)
    shop.repo()
    assert shop.work("grep -q overlay /proc/self/mountinfo && echo a > a")["state"] == "done"
    assert shop.committed() == {"a": "A"}
