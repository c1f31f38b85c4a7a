"""A node has one home, however many list it."""

import shutil

import pytest
import yaml
from conftest import memo
from faults import serve

from mesh_bus.config.home import Home
from mesh_bus.errors import MeshError
from mesh_bus.operations import triggers
from mesh_bus.reports.status import status


def finish(agent):
    pass


def second_home(shop):
    other = Home(shop.mesh.root / "other")
    other.root.mkdir()
    for name in ("mesh.yaml", "registry.yaml"):
        shutil.copy(shop.mesh.home / name, other.root)
    return other


def drop_from_registry(shop, home):
    shop.mesh.write(home.root / "registry.yaml", yaml.safe_dump(shop.mesh.registry[1:]))


@pytest.mark.parametrize("in_git", [True, False])
def test_a_second_home_leaves_a_node_alone_until_the_first_lets_it_go(shop, in_git):
    if in_git:
        shop.repo()
    shop.run()
    other = second_home(shop)
    serve(other)
    shop.mesh.drop(memo(subject="One"), into="web/incoming")
    shop.mesh.drop(memo("books", "Out"), into="web/outgoing")
    serve(other)
    assert (shop.prompts, shop.mesh.names("web/outgoing")) == ([], ["m.md"])
    assert f"take it out of {shop.mesh.home}/registry.yaml" in status(other)["problems"][0]
    shop.run(finish)
    if not in_git:
        shop.git("init", "-q")
    assert "mesh-bus" not in shop.git("status", "--porcelain", "-uall") + shop.git("ls-files")

    registry = shop.mesh.home / "registry.yaml"
    shop.mesh.write(registry, registry.read_text().replace("path:", "pth:"))
    assert "is served by" in status(other)["problems"][0]
    drop_from_registry(shop, shop.home)
    serve(other)
    shop.mesh.drop(memo(subject="Two"), "two.md", "web/incoming")
    shop.scripts.append(finish)
    serve(other)
    assert shop.mesh.names("web/archive") == ["m.md", "two.md"] and len(shop.prompts) == 2


def test_a_home_that_gets_a_node_back_runs_nothing_that_the_other_may_have(shop):
    shop.policy(autonomy="ask")
    row = shop.work()
    triggers.approve(shop.home, [row["id"]])
    other, registry = second_home(shop), (shop.mesh.home / "registry.yaml").read_text()
    drop_from_registry(shop, shop.home)
    triggers.approve(other, triggers.backlog(other, "web", approvals=True))
    shop.scripts.append(lambda agent: agent.ask())
    serve(other)
    drop_from_registry(shop, other)
    shop.mesh.write(shop.mesh.home / "registry.yaml", registry)
    shop.run()
    assert "Another home has worked in web" in shop.now(row)["reason"] and len(shop.prompts) == 1


def test_a_copy_of_a_home_runs_only_once_the_original_has_gone(shop):
    shop.work(finish)
    copy = Home(shutil.copytree(shop.mesh.home, shop.mesh.root / "copy"))
    with pytest.raises(MeshError, match=f"is a copy of the home at {shop.mesh.home}.*rename its folder"):
        serve(copy)
    old = Home(shop.mesh.home.rename(shop.mesh.root / "old"))
    shop.home, shop.mesh.home, shop.mesh.inbox = copy, copy.root, copy.root / "memos/incoming"
    assert (shop.work(finish)["state"], shop.problems()) == ("done", [])
    with pytest.raises(MeshError, match="is a copy"):
        serve(old)


def test_a_home_that_was_copied_with_its_nodes_serves_the_copies(shop, tmp_path_factory):
    shop.repo()
    shop.work(finish)
    there = shutil.copytree(shop.mesh.root, tmp_path_factory.mktemp("moved").resolve() / "all")
    registry = there / "home/registry.yaml"
    registry.write_text(registry.read_text().replace(str(shop.mesh.root), str(there)))
    serve(Home(there / "home"))
    shop.mesh.write(there / "web/memos/incoming/new.md", memo(subject="New"))
    shop.scripts.append(finish)
    serve(Home(there / "home"))
    assert (len(shop.prompts), status(Home(there / "home"))["problems"]) == (2, [])


def test_add_says_whose_the_folder_is_and_each_view_names_the_home_that_it_read(mesh):
    triggers.pause(Home(first := mesh.home), None)
    mesh.home = mesh.root / "second"
    mesh.cli("init")
    for view in ("status", "list", "doctor", "log"):
        assert str(mesh.home) in mesh.cli(view)
    assert f"web is served by the home at {first}" in mesh.cli("add", mesh.root / "web")
