"""A node's own secrets, the daemon's keys in any form, and other nodes' files in its git."""

import json
import subprocess
import sys

import pytest
from conftest import memo

from mesh_bus.secrets import of_environment

pytestmark = pytest.mark.slow

PASSWORD = "plum-Tractor-51-harbour"


def recorded(shop):
    """All that is in git or in a memo's file, in the node and in the home."""
    files = [
        *shop.mesh.root.glob("*/memos/**/*.md"),
        *shop.mesh.home.glob("[!.]*/**/*.*"),
        *shop.mesh.home.glob("*.md"),
    ]
    names = "\n".join(map(str, files))
    return shop.git("log", "-p") + shop.mesh.git("home", "log", "-p") + names + "".join(f.read_text() for f in files)


@pytest.fixture
def shop(shop):
    shop.repo({".gitignore": ".env*\nconfig/\n", "STATE.md": "# State\n", "MEMORY.md": "# Memory\n"})
    shop.put({".env": f"DEBUG=true\nDB_HOST=db.example.com\nDB_PASSWORD={PASSWORD}\n"})
    return shop


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("finish", {"notes": f"Tried to log in with {PASSWORD}."}),
        ("finish", {"notes": f"Tried to log in with {PASSWORD}.", "blocked": True}),
        ("write_question", {"question": f"Is {PASSWORD} still right?"}),
        ("send_memo", {"to": "books", "subject": f"About {PASSWORD}", "body": f"Use {PASSWORD}"}),
        ("remember", {"text": f"The password is {PASSWORD}"}),
        ("request_change", {"request": f"Say that it is {PASSWORD}"}),
    ],
)
def test_a_password_from_env_is_recorded_nowhere(shop, tool, arguments):
    def script(do):
        assert PASSWORD in do("read_file", path=".env")
        do("tick_action", number=1)
        do(tool, **arguments)

    shop.default = lambda do: do.ask()
    shop.work(script)
    assert PASSWORD not in (text := recorded(shop)) and "[hidden $DB_PASSWORD]" in text


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".env.local", 'export API_TOKEN="{}" # live\r\n'),
        (".env.production", "DATABASE_URL=postgres://app:{}@db.example.com/app\n"),
        ("web/.env", "SECRET_KEY = '{}'\n"),
        (".npmrc", "//npm.example.com/:_authToken={}\n"),
        ("wp-config.php", "<?php define( 'DB_PASSWORD', '{}' );\n"),
        ("secrets.json", '{{"stripe": {{"apiKey": "{}"}}}}'),
        *((".env.ci", f"{name}={{}}\n") for name in ("API_KEY_PROD", "NGROK_AUTHTOKEN", "DBPASS", "ADMIN_PW")),
        (".env.db", 'DB="Server=db;User Id=app;Password={};"\n'),
        (".env.db", "DB=postgres://dana@example.com:{}@db/app\n"),
        (".env.api", 'AUTH_TOKEN="Bearer {}"\n'),
        ("config/live/eu/.env", "DB_PASSWORD={}\n"),
        ("config/secrets.yml", "production:\n  password: {}\n"),
    ],
)
def test_secrets_in_similar_files(shop, name, text):
    shop.put({name: text.format(value := "quince-Lorry-77")})

    def script(do):
        do.sh(f"cat {name}")
        do("finish", notes=f"It refused {value}, at db.example.com.", blocked=True)

    shop.work(script)
    assert value not in recorded(shop) and "at db.example.com" in recorded(shop)


def test_a_change_that_would_commit_a_password_is_sent_back(shop):
    def script(do):
        do.sh("grep PASSWORD .env | sed 's/.*=/x = /' > settings.py")
        assert "holds the secret DB_PASSWORD" in do.finish()
        do.write("settings.py", "x = read()\n")

    assert shop.work(script)["state"] == "done" and PASSWORD not in recorded(shop)


def test_a_value_that_is_committed_already_is_no_secret(shop):
    shop.put({"compose.yaml": f"password: {PASSWORD}\n"})
    shop.git("add", "compose.yaml")
    shop.git("commit", "-qm", "For development")
    assert shop.work(f"echo {PASSWORD} > also.txt")["state"] == "done" and shop.head("also.txt") == f"{PASSWORD}\n"


def test_what_a_check_or_a_task_prints_is_hidden(shop):
    shop.mesh.config["types"] = {"show": {"run": ["cat", ".env"]}}
    shop.policy()
    shop.mesh.drop(memo(extra="**Type:** show"), "task.md")
    shop.run()
    shop.policy(checks=[["sh", "-c", "cat .env; false"]])
    assert shop.work("true")["state"] == "held" and shop.mesh.only(state="done")
    assert PASSWORD not in recorded(shop)


@pytest.mark.parametrize("value", ["{}\n", '"{}"', "'{}'\r\n", " {} "])
def test_a_key_is_hidden_however_its_variable_was_set(value):
    secrets = of_environment({"DEPLOY_TOKEN": value.format(key := "tok-first-0123456789")})
    assert secrets.hide(f"It is {key}.") == "It is [hidden $DEPLOY_TOKEN]."


def test_a_traceback_in_the_log_has_no_key(mesh):
    program = """
import os, pathlib, sys
from loguru import logger
from mesh_bus.daemon import log
from mesh_bus.config.home import Home
from mesh_bus.config.load import load
(home := Home(pathlib.Path(sys.argv[1]))).make_run()
log.start(load(home), quiet=False)
try:
    raise ValueError(os.environ["MODEL_KEY"])
except ValueError:
    logger.exception("Caught")
    raise
"""
    done = subprocess.run([sys.executable, "-c", program, mesh.home], env=mesh.env, capture_output=True, text=True)
    for text in (done.stderr, (mesh.home / ".run/mesh-bus.log").read_text()):
        assert text.count("ValueError: [hidden $MODEL_KEY]") == 2 and mesh.env["MODEL_KEY"] not in text


@pytest.mark.parametrize("still_tracked", [True, False])
def test_a_nested_node_cannot_be_read_through_git(shop, still_tracked):
    shop.put({"zenith/prices.md": "private rates\n"})
    shop.git("add", "zenith")
    shop.git("commit", "-qm", "Prices")
    if not still_tracked:
        shop.git("rm", "-rq", "--cached", "zenith")
        shop.git("commit", "-qm", "Out")
    shop.mesh.add("zenith", "zenith", shop.node / "zenith")
    seen = []
    command = "git grep private HEAD HEAD~; git log -p; cat zenith/prices.md; find .git -type f; echo x > a"
    row = shop.work(lambda do: seen.append(do.sh(command) + do("read_file", path=".git/index")))
    assert "rates" not in seen[0] and "objects" not in seen[0] and "DIRC" not in json.dumps(seen)
    assert row["state"] == "done" and shop.head("a") == "x\n"


@pytest.mark.parametrize(
    ("file", "line"),
    [
        (".env.app", "SECRETS_BACKEND=database"),
        (".env.app", "SECRETARY=database"),
        ("CLAUDE.local.md", "- Auth: database"),
    ],
)
def test_an_ordinary_setting_is_no_secret(shop, file, line):
    shop.put({file: line})
    assert shop.work(lambda do: do.write("notes.md", "It uses the database here.\n"))["state"] == "done"


def test_a_nodes_password_in_the_config_is_not_journalled(shop):
    shop.put({".env": "DB_PASSWORD=plum-tractor-harbour\n"})
    shop.policy(checks=[["./smoke.sh", "admin", "plum-tractor-harbour"]])
    shop.run()
    assert shop.mesh.events("config_changed") and "plum-tractor" not in recorded(shop)
