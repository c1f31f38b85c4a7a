"""One node with an agent that is a Python function, under a real daemon in this process.

The function calls the session's real tools, and can do what the operator does in between.
"""

import os
import stat
import threading

from conftest import KEY, Mesh, memo, reviewed_too, until
from faults import serve

from mesh_bus.adapters import agents
from mesh_bus.config.home import Home
from mesh_bus.operations import triggers
from mesh_bus.operations.undo import undo
from mesh_bus.reports import diffs
from mesh_bus.reports.status import status

NINE = "".join(f"line {number}\n" for number in range(1, 10))


class Agent:
    def __init__(self, session):
        self.session, self.prompt = session, session.request

    def __call__(self, tool, **arguments):
        return self.session.call(tool, arguments)

    def sh(self, command):
        result = self("run_command", command=command)
        assert result.startswith("Exit code 0."), result
        return result.removeprefix("Exit code 0.\n")

    def sh_while(self, before, operator, after="true"):
        """One command, in the middle of which the operator acts."""
        signs = self.session.mailbox.folder

        def meanwhile():
            try:
                until((signs / "begun").exists)
                operator()
            finally:
                (signs / "go").touch()

        (thread := threading.Thread(target=meanwhile)).start()
        wait = 'cd "$MESH_BUS_MEMOS"; touch begun; until [ -e go ]; do sleep 0.01; done; rm begun go'
        said = self.sh(f"set -e; {before}; ({wait}); {after}")
        thread.join()
        return said

    def write(self, path, content):
        assert (result := self("write_file", path=path, content=content)).startswith("Wrote"), result

    def edit(self, path, old, new):
        assert (result := self("edit_file", path=path, old=old, new=new)).startswith("Edited"), result

    def ask(self):
        self("write_question", question="Go on?")

    def finish(self):
        self("tick_action", number=1)
        return self("finish", notes=f"Did it, {os.urandom(3).hex()}.")


class Workshop:
    def __init__(self, root, patch, **policy):
        self.mesh = mesh = Mesh(root, dict.fromkeys(("web", "books"), "harbor"))
        self.home, self.node, self.where = Home(mesh.home), root / "web", "web"
        self.scripts, self.failures, self.sent, self.prompts = [], [], 0, []
        self.default = None  # the script of a session for which none is left
        mesh.config["agents"]["scripted"] = {"model": "openai/scripted", "price": {"input": 1, "output": 1}}
        mesh.config["nodes"]["web"] = {"agent": "scripted", "autonomy": "auto", "shell": True, **policy}
        mesh.limits(sessions_per_day=10_000)
        patch.setenv("HOME", mesh.env["HOME"])
        patch.setenv("GIT_CONFIG_NOSYSTEM", "1")
        patch.setenv("OPENAI_API_KEY", KEY)
        patch.setattr(agents, "run", reviewed_too(self._agent))

    def _agent(self, _agent, session, _models):
        agent = Agent(session)
        self.prompts.append(agent.prompt)
        try:
            script = self.scripts.pop(0) if self.scripts or not self.default else self.default
            agent.sh(script) if isinstance(script, str) else script(agent)
            while not session.ended:
                agent.finish()
        except (AssertionError, IndexError) as error:
            self.failures.append(error)
            raise

    def policy(self, **policy):
        self.mesh.config["nodes"]["web"] |= policy
        self.mesh.save()

    def move_node(self, path):
        (path / "memos/incoming").mkdir(parents=True, exist_ok=True)
        self.node, self.where = path, path.relative_to(self.mesh.root)
        self.mesh.registry[0]["path"] = str(path)
        self.mesh.add("spare", "harbor")

    def repo(self, files={}):  # noqa: B006
        self.mesh.repo(self.where, **files)

    def put(self, files):
        for name, content in files.items():
            file = self.node / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.unlink() if content is None else file.write_bytes(
                content.encode() if isinstance(content, str) else content
            )

    def change(self, name, old, new):
        assert old in self.text(name)
        self.put({name: self.text(name).replace(old, new)})

    def text(self, name):
        return (self.node / name).read_bytes().decode()

    def git(self, *words):
        return self.mesh.git(self.where, *words)

    def run(self, *scripts):
        """Each session that starts takes the next script, which may be a shell command, and then finishes."""
        self.scripts += scripts
        serve(self.home)
        if self.failures:
            raise self.failures.pop()
        assert not self.scripts, "a session did not start"

    def work(self, *scripts, **heads):
        self.sent += 1
        subject = f"Job {self.sent}"
        self.mesh.drop(memo(subject=subject, **heads), f"{self.sent}.md")
        self.run(*scripts)
        return self.mesh.only(subject=subject)

    def now(self, row):
        return self.mesh.only(id=row["id"])

    def approve(self, row, *scripts):
        triggers.approve(self.home, [row["id"]])
        self.run(*scripts)
        return self.now(row)

    def answer(self, row, *scripts):
        triggers.answer(self.home, row["id"], "Yes")
        self.run(*scripts)
        return self.now(row)

    def undo(self, row):
        return undo(self.home, row["id"])

    def diff(self, row):
        return "".join(each["diff"] for each in diffs.diff(self.home, row["id"]))

    def problems(self):
        return status(self.home)["problems"]

    def files(self):
        """Every byte and mode of the node, but for its memos and its git."""
        found = {}
        for folder, folders, names in os.walk(self.node):
            if folder == str(self.node):
                folders[:] = set(folders) - {".git", "memos"}
                names = set(names) - {".git"}
            for path in (self.node / folder / name for name in (*folders, *names)):
                mode = path.lstat().st_mode
                content = os.readlink(path) if stat.S_ISLNK(mode) else path.read_bytes() if stat.S_ISREG(mode) else None
                found[str(path.relative_to(self.node))] = (mode, content)
        return found

    def committed(self, revision="HEAD"):
        """The last commit's paths, with A, M or D, but for the memo."""
        fields = self.git("show", "-z", "--no-renames", "--name-status", "--format=", revision).split("\0")[:-1]
        return {path: how for how, path in zip(fields[::2], fields[1::2], strict=True) if "memos/" not in path}

    def head(self, path):
        return self.git("show", f"HEAD:./{path}")

    def log(self):
        return self.git("log", "--format=%s").splitlines()

    def status(self):
        return {line for line in self.git("status", "--porcelain", "-uall").splitlines() if "memos/" not in line}
