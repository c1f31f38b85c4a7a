"""run_command as a model uses it."""

import re

import pytest

from mesh_bus.sessions import shell

pytestmark = pytest.mark.slow


@pytest.fixture(params=[True, False], ids=["sandbox", "no-sandbox"])
def anywhere(shop, request):
    shop.repo()
    shop.policy(sandbox=request.param)
    return shop


def test_a_command_of_any_size_runs_in_bash_and_has_no_input(anywhere):
    def agent(do):
        assert do.sh("a=(x y); [[ -n $BASH_VERSION ]] && cat <(echo ${a[1]})") == "y\n"
        assert do.sh("cat\nread line\necho after") == "after\n"
        for size in (140_000, 5_000_000):
            assert do.sh(f"wc -c <<'EOF'\n{'x' * size}\nEOF\necho end").split() == [str(size + 1), "end"]
        assert do("run_command", command="echo no >&2; exit 3") == "Exit code 3.\nno\n"
        assert do("run_command", command="true", seconds=0).startswith("Error")

    assert anywhere.work(agent)["state"] == "done"


def test_a_time_out_gives_the_output_so_far_and_the_session_goes_on(anywhere):
    slow = 'import time; print("begun"); time.sleep(100)'

    def agent(do):
        said = do("run_command", command=f"echo begun > file; python3 -c '{slow}'", seconds=2)
        assert re.match(r"Exit code (137|-9)\.\nbegun\n", said) and "time limit of 2 s" in said
        assert do.sh("cat file") == "begun\n"

    assert anywhere.work(agent)["state"] == "done"


def test_home_lasts_for_the_session_and_no_longer(anywhere):
    def agent(do):
        do.sh("test ! -e ~/kept; mkdir ~/kept; chmod 0 ~/kept")
        do.sh("test -d ~/kept")

    assert [anywhere.work(agent)["state"] for _ in range(2)] == ["done", "done"]
    assert not list(anywhere.home.run.glob("sessions/*/scratch"))


def test_tmp_lasts_for_the_session_and_checks_do_not_see_it(either):
    either.repo()
    either.policy(checks=[["sh", "-c", "test ! -e /tmp/kept && test ! -e ~/kept"]])

    def agent(do):
        do.sh("test ! -e /tmp/kept; echo one > /tmp/kept; touch ~/kept; chmod 0 /tmp")
        assert do.sh("cat /tmp/kept") == "one\n"

    assert [either.work(agent)["state"] for _ in range(2)] == ["done", "done"]


def test_too_much_in_tmp_stops_the_command_and_not_the_session(shop):
    shop.repo()
    shop.mesh.limits(change_mb=1)

    def agent(do):
        said = do("run_command", command="head -c 2000000 /dev/zero > /tmp/big; sleep 100")
        assert "have been emptied" in said and "time limit" not in said
        do.sh("test ! -e /tmp/big")

    assert shop.work(agent)["state"] == "done"


def test_a_link_left_in_home_does_not_lead_the_next_sandbox_astray(shop, tmp_path):
    shop.move_node(tmp_path.resolve() / shop.mesh.env["HOME"] / ".projects/web")
    (elsewhere := tmp_path / "elsewhere").mkdir()

    def agent(do):
        do.sh(f"mv ~/.projects ~/.moved; ln -s {elsewhere} ~/.projects")
        do.sh("test ! -L ~/.projects")

    assert shop.work(agent)["state"] == "done" and not list(elsewhere.iterdir())


def test_sh_stands_in_where_there_is_no_bash(shop, monkeypatch):
    which = shell.shutil.which
    monkeypatch.setattr(shell.shutil, "which", lambda name, **how: None if name == "bash" else which(name, **how))
    shop.work(lambda do: shop.prompts.append(do.sh("cat\necho $0")))
    assert shop.prompts[-1] == "sh\n"
