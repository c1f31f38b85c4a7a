"""Mistakes that models are known to make, and that must cost no data."""

import pytest
from conftest import FINISH, memo

from mesh_bus.demo.scripted import call, steps
from mesh_bus.sessions.memo_faults import unfinished

pytestmark = pytest.mark.slow

FACTS = "# Memory\n\n- The client signs off on Tuesdays\n- Deploys need a ticket\n- Prices are in cents\n"


def test_finish_waits_until_the_model_has_seen_a_failure(mesh, model):
    mesh.repo("web", **{"footer.html": "&copy; 2026\n"})
    mesh.agent(model, "web")
    slip = call("edit_file", path="footer.html", old="(c) 2026", new="(c) 2027")
    model.script = steps([slip, *FINISH], [call("finish", notes="It did not apply.", blocked=True)])
    mesh.drop(memo())
    mesh.once()
    assert "It did not apply" in mesh.only(state="held")["reason"]


def test_a_write_after_finish_is_not_dropped(mesh, model):
    web = mesh.repo("web")
    mesh.agent(model, "web")
    model.script = steps([*FINISH, call("write_file", path="late.txt", content="Late\n")])
    mesh.drop(memo())
    mesh.once()
    assert mesh.only(state="done") and (web / "late.txt").read_text() == "Late\n"


@pytest.mark.parametrize("with_notice", [True, False])
def test_one_page_is_not_written_back_as_the_whole(shop, with_notice):
    shop.repo({"stock.csv": (stock := "".join(f"item {n},blue enamel mug,12\n" for n in range(6000)))})

    def script(do):
        page = do("read_file", path="stock.csv")
        page = page if with_notice else page[: page.rindex("[Lines")]
        assert "edit_file" in do("write_file", path="stock.csv", content=page.replace("12", "13"))

    shop.work(script)
    assert shop.text("stock.csv") == stock


@pytest.mark.parametrize("name", ["MEMORY.md", "HISTORY.md", "INSIGHTS.md"])
def test_what_a_node_has_gathered_is_not_wiped(shop, name):
    shop.repo({name: FACTS})

    def script(do):
        assert "replaces a whole file" in do("write_file", path=name, content="- Logs are rotated weekly\n")
        do.write(name, FACTS.replace("Tuesdays", "Fridays") + "- Logs are rotated weekly\n")

    assert shop.work(script)["state"] == "done"
    assert "has gathered" in shop.work(f"echo '- One more' > {name}")["reason"] and "Fridays" in shop.text(name)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"a\r\nb\r\n", "é\r\nc\r\n".encode()),
        (b"\xef\xbb\xbfa\n", "\ufeffé\nc\n".encode()),
        ("a\r\n".encode("utf-16"), "é\r\nc\r\n".encode("utf-16")),
    ],
)
def test_write_file_keeps_line_ends_and_encoding(shop, old, new):
    shop.repo({"a.txt": old})
    shop.work(lambda do: do.write("a.txt", "é\nc\n"))
    assert (shop.node / "a.txt").read_bytes() == new


def test_many_actions_with_remarks_are_matched_one_to_one():
    before = "".join(f"- [ ] {n}\n" for n in range(50_000))
    after = "".join(f"- [x] {n} ok\n" for n in range(50_000) if n != 17)
    assert unfinished(before, after) == ["17"]
    assert unfinished("- [ ] Pay\n- [ ] Pay Ann\n", "- [x] Pay Ann today\n- [x] Pay - done\n") == []
    assert len(unfinished("- [ ] Pay\n- [ ] Pay Ann\n", "- [x] Pay Ann today\n")) == 1


def test_a_spend_cap_stops_no_task_that_costs_nothing(mesh, model, sandbox):
    mesh.config["types"] = {"backup": {"run": ["echo", "Backed up."]}}
    mesh.agent(model, "web")
    mesh.limits(usd_per_month=0.0001)
    mesh.drop(memo(subject="Costly"))
    mesh.once()
    mesh.drop(memo(subject="Free", extra="**Type:** backup"), "task.md")
    mesh.once()
    assert mesh.only(subject="Free")["state"] == "done" and "usd_per_month" in mesh.only(subject="Costly")["reason"]


def test_the_reason_names_an_ignored_result_and_a_failed_push(shop):
    shop.repo({".gitignore": "out/\n"})
    shop.git("init", "-q", "--bare", remote := shop.mesh.root / "remote.git")
    shop.git("remote", "add", "origin", remote)
    shop.git("push", "-qu", "origin", "main")
    (remote / "hooks/pre-receive").write_text("#!/bin/sh\nexit 1\n")
    (remote / "hooks/pre-receive").chmod(0o755)
    shop.git("-C", remote, "config", "receive.maxInputSize", "1")
    shop.policy(push=True)
    reason = shop.work("mkdir out; echo x > out/report.pdf; echo y > a")["reason"]
    assert "out/report.pdf" in reason and "was not pushed" in reason
