"""A node from the sysadmin template deploys through a `confirm` tool, to a real SSH server on loopback."""

import os
import shutil
import socket
import subprocess
from contextlib import closing

import pytest
from conftest import FINISH, lacking, memo, until

from mesh_bus.demo.scripted import Reply, call, steps


@pytest.fixture
def ssh(mesh):
    """The ssh command for a server of the test's own."""
    if not (sshd := shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")):
        lacking("openssh-server is not installed")
    if os.geteuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)  # its service would have made this
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", mesh.root / key], check=True)
    with closing(socket.create_server(("127.0.0.1", 0))) as free:
        port = free.getsockname()[1]
    settings = {"ListenAddress": f"127.0.0.1:{port}", "HostKey": mesh.root / "host", "PidFile": "none"}
    settings |= {"AuthorizedKeysFile": mesh.root / "user.pub", "StrictModes": "no", "PasswordAuthentication": "no"}
    config = mesh.write(mesh.root / "sshd_config", "".join(f"{key} {value}\n" for key, value in settings.items()))
    known = mesh.write(mesh.root / "known", f"[127.0.0.1]:{port} {(mesh.root / 'host.pub').read_text()}")
    with subprocess.Popen([sshd, "-D", "-e", "-f", config], stderr=subprocess.PIPE, text=True) as server:
        try:
            assert "listening" in server.stderr.readline()
            options = f"-o BatchMode=yes -o IdentitiesOnly=yes -o UserKnownHostsFile={known}"
            yield f"ssh -F none -i {mesh.root / 'user'} -p {port} {options} 127.0.0.1"
        finally:
            server.terminate()


def test_deploy_to_staging(mesh, model, ssh):
    mesh.cli("new", "servers", "--path", mesh.root / "servers", "--org", "harbor", "--type", "sysadmin")
    staging = mesh.root / "staging"
    remote = f"cat >> {staging}; echo Live over $SSH_CONNECTION"
    script = f"#!/bin/sh\n[ $1 ] && exec echo Would deploy\n{ssh} '{remote}'\n"
    mesh.write(mesh.home / "tools/deploy", script).chmod(0o755)
    mesh.config["tools"] = {"deploy": {"description": "Deploy to staging", "run": ["tools/deploy"], "dry_run": True}}
    begin = steps(call("open_skill", name="deploy-to-staging"), call("deploy", ref="main"))
    model.script = lambda request: Reply(calls=FINISH) if "Live over 127.0.0.1" in request.text else begin(request)
    mesh.agent(model, "servers", tools=["deploy"])
    mesh.start()
    mesh.drop(memo(to="servers", subject="Deploy to staging", actions=["Deploy main"]))
    held = mesh.wait(state="held")
    assert "Would deploy" in held["reason"]
    assert "`deploy` tool" in model.requests[-1].results[0]
    assert not staging.exists()
    mesh.cli("approve", held["id"])
    until(lambda: mesh.events("committed"))
    assert mesh.only()["state"] == "done"
    assert staging.read_text().strip() == '{"ref": "main"}'
