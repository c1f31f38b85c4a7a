from collections.abc import Collection
from pathlib import Path

import pytest

from mesh_bus.config.load import parse_routes
from mesh_bus.config.registry import parse_registry
from mesh_bus.errors import MeshError
from mesh_bus.memos.actions import actions
from mesh_bus.memos.memo import parse
from mesh_bus.routing.decide import Router
from mesh_bus.routing.decision import Decision, Origin

REGISTRY = b"""
- {name: garden-shop, path: Garden/shop, organization: garden}
- {name: garden-ops, path: Garden/ops, organization: Garden, tags: [servers]}
- {name: garden-ledger, path: Garden/ledger, organization: garden, aliases: ["Bills, Receipts", R&D]}
- {name: bakery-ops, path: Bakery/ops, organization: bakery, tags: [servers]}
- {name: bakery-till, path: ~/Bakery/till, organization: bakery}
- {name: 007, path: Spy}
- {name: garden, path: Loner}
"""
INBOX = Origin("inbox", None)
SESSION = Origin("session", "garden-shop")
SEEDS = "Jalapeño seeds — publish the list"
SHOP_TO_OPS = "From: garden-shop\nTo: garden-ops\nSubject: [URGENT] Production invoice"


def router(*rules: str) -> Router:
    routes = parse_routes(Path("routes.yaml"), f"rules: [{', '.join(rules)}]".encode())
    return Router(parse_registry(Path("/mesh/registry.yaml"), REGISTRY), routes)


def decide(
    text: str,
    *rules: str,
    origin: Origin = INBOX,
    lifted: Collection[str] = (),
    crossings: Collection[frozenset[str]] = (),
) -> Decision:
    return router(*rules).decide(parse(text.encode()), "MEMO-a.md", origin, lifted, crossings)


def keys(decision_or_route):
    return tuple(hold.key for hold in decision_or_route.holds)


def delivered(decision: Decision) -> list[str]:
    assert decision.verdict == "deliver", decision.reason
    return [route.node for route in decision.routes]


@pytest.mark.parametrize(
    ("name", "to", "subject", "ticks"),
    [
        *((name, ["garden-ops"], SEEDS, [False, False]) for name in ("house", "bom-crlf", "utf-16", "cp1252")),
        ("frontmatter", ["garden-ops", "garden-ledger"], "Re: order #7", [False, True]),
        ("colon-outside", ["garden-ops"], "Watering timer", []),
        ("bullets", ["garden-ops", "garden-ledger"], "Spring rush", [True, False, False]),
        ("bare", ["garden-ops"], "Shed door sticks", []),
        ("table", ["garden-ops"], "Frost drill", [False]),
        ("comma-in-name", ["garden-ledger"], "Compost", [False]),
        ("number-as-name", ["007"], "off", [False]),
        ("rules-not-frontmatter", ["garden-ops"], "New hose", [False]),
    ],
)
def test_every_form_of_memo_reaches_its_nodes(name: str, to: list[str], subject: str, ticks: list[bool]) -> None:
    memo = parse((Path(__file__).parents[1] / "fixtures" / "memos" / f"{name}.md").read_bytes())
    assert delivered(router().decide(memo, name, INBOX)) == to
    assert (memo.subject, [action.ticked for action in actions(memo.text)]) == (subject, ticks)


@pytest.mark.parametrize(
    ("to", "nodes"),
    [
        ("`@Garden-OPS` (on call, weekends)", ["garden-ops"]),
        ("whoever @ `/mesh/garden/ops/`", ["garden-ops"]),
        ("../ops/memos/incoming", ["garden-ops"]),
        ("Tag: Servers", ["garden-ops"]),
        ("org:GARDEN", ["garden-ops", "garden-ledger"]),
        ("r&d", ["garden-ledger"]),
        ("Bills, Receipts, ops (a, b) & garden-ops", ["garden-ledger", "garden-ops"]),
        ("ledger, x @ Garden/ops", ["garden-ledger", "garden-ops"]),
        ("x @ Garden/ops and y @ Garden/ledger", ["garden-ops", "garden-ledger"]),
    ],
)
def test_every_form_of_address_resolves(to: str, nodes: list[str]) -> None:
    assert delivered(decide(f"From: garden-shop\nTo: {to}")) == nodes


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("To: ops", "garden-ops or bakery-ops"),
        ("To: gardn-ops", "did you mean garden-ops"),
        ("To: garden-ops, nobody", '"nobody"'),
        ("To: garden-ops\nCc: nobody", "Cc line"),
        ("To: garden-shop @ Garden/ops", "name of garden-shop but the path of garden-ops"),
        ("To: garden-ops @ Moved/ops", "names no node"),
        ("From: garden-shop\nTo: till", "bakery-till"),
        ("From: garden-ops\nTo: tag:servers", "but the sender"),
        ("From: ops\nTo: bakery-till", "From line"),
        ("From: Dana\nFrom: garden-shop\nTo: bakery-till", "From is ambiguous"),
        ("---\nto: garden-ops\n---\nTo: garden-shop", "To is ambiguous"),
        ("Subject: hello", "no To"),
        pytest.param("To: " + "a," * 50_000, "too long", id="huge"),
    ],
)
def test_a_doubtful_address_is_held_and_no_approval_lifts_that(text: str, words: str) -> None:
    decision = decide(text, lifted=["address"])
    assert (decision.verdict, keys(decision), decision.routes) == ("hold", ("address",), ())
    assert words in decision.reason


def test_two_spellings_of_one_recipient_do_not_disagree() -> None:
    assert delivered(decide("---\nto: bakery-till\n---\nTo: till @ ~/Bakery/till")) == ["bakery-till"]


def test_to_wins_over_cc() -> None:
    routes = decide("To: garden-ops\nCc: org:garden, none").routes
    assert {route.node: route.cc for route in routes} == {
        "garden-ops": False,
        "garden-shop": True,
        "garden-ledger": True,
    }


def test_a_draft_is_held_with_its_routes_until_lifted() -> None:
    text = "To: garden-ops\nStatus: Draft (v2)"
    assert (keys(decide(text)), decide(text).routes[0].node) == (("status",), "garden-ops")
    assert delivered(decide(text, lifted=["status"])) == ["garden-ops"]


@pytest.mark.parametrize(
    ("place", "text", "sender", "verdict", "node"),
    [
        ("incoming", "Subject: x", None, "deliver", "garden-ops"),
        ("incoming", "From: garden-shop\nTo: the team", "garden-shop", "deliver", "garden-ops"),
        ("incoming", "From: bakery-till", "bakery-till", "hold", "garden-ops"),
        ("incoming", "From: bakery-till @ /old/place", "bakery-till", "hold", "garden-ops"),
        ("incoming", "From: garden-ops", None, "hold", None),
        ("incoming", "From: ops\nTo: garden-ops", None, "hold", None),
        ("incoming", "From: ops\nTo: shop", "garden-ops", "deliver", "garden-shop"),
        ("incoming", "To: bakery-till", "garden-ops", "hold", "bakery-till"),
        ("outgoing", "From: bakery-ops\nTo: bakery-till", "garden-ops", "hold", "bakery-till"),
        ("outgoing", "From: bakery-ops\nTo: shop", "garden-ops", "hold", "garden-shop"),
        ("outgoing", "Subject: x", "garden-ops", "hold", None),
        ("session", "From: bakery-ops\nTo: shop", "garden-ops", "deliver", "garden-shop"),
        ("session", "From: operator\nTo: bakery-till", "garden-ops", "hold", "bakery-till"),
        ("inbox", "From: Dana\nTo: bakery-till", None, "deliver", "bakery-till"),
        ("inbox", "From: garden\nTo: garden-ops", "garden", "hold", "garden-ops"),
        ("inbox", "From: garden\nTo: 007", "garden", "hold", "007"),
    ],
)
def test_where_a_memo_is_found_decides_who_answers_for_it(place, text, sender, verdict, node) -> None:
    decision = decide(text, origin=Origin(place, None if place == "inbox" else "garden-ops"))
    assert (decision.sender, decision.verdict) == (sender, verdict)
    assert [route.node for route in decision.routes] == ([node] if node else [])


def test_a_second_recipient_cannot_ride_on_a_memo_put_in_an_inbox() -> None:
    decision = decide("To: garden-ops, bakery-till", origin=Origin("incoming", "garden-ops"))
    assert [route.action for route in decision.routes] == ["deliver", "hold"]


def test_the_boundary_opens_for_an_approval_a_thread_or_a_rule_only() -> None:
    text = "From: garden-shop\nTo: bakery-ops"
    assert keys(decide(text, "{name: r, action: deliver}").routes[0]) == ("boundary:bakery-ops",)
    assert delivered(decide(text, lifted=["boundary:bakery-ops"]))
    assert delivered(decide(text, crossings=[frozenset({"bakery-ops", "garden-shop"})]))
    assert decide(text, crossings=[frozenset({"bakery-ops", "garden-ops"})]).verdict == "hold"
    opened = decide(text, "{name: open, match: {to: 'org:bakery'}, cross_organizations: true}")
    assert delivered(opened) and opened.routes[0].rule == "open"


@pytest.mark.parametrize(
    ("match", "matches"),
    [
        ("subject: '*PRODUCTION*'", True),
        ("subject: [nothing, '[urgent]*']", True),
        ("subject: production", False),
        ("from: 'org:garden', to: 'tag:servers', priority: normal, file: 'memo-[a-c].md'", True),
        ("from: 'org:garden', type: deploy", False),
        ("to: '*servers*'", False),
        ("from: operator", False),
    ],
)
def test_a_rule_matches_when_all_its_keys_do(match: str, matches: bool) -> None:
    assert (decide(SHOP_TO_OPS, f"{{name: r, action: hold, match: {{{match}}}}}").verdict == "hold") == matches


def test_reject_wins_over_hold_and_redirect_and_cannot_be_lifted() -> None:
    rules = "{name: a, to: garden-ledger}", "{name: b, action: hold}", "{name: c, action: reject}"
    decision = decide(SHOP_TO_OPS, *rules, lifted=["rule:c"])
    assert (decision.verdict, decision.routes[0].node, decision.routes[0].rule) == ("reject", "garden-ops", "c")


def test_the_first_redirect_applies_once_and_never_back_to_the_sender() -> None:
    rules = "{name: a, to: garden-shop}", "{name: b, to: garden-ledger}", "{name: c, to: garden-ops}"
    assert delivered(decide(SHOP_TO_OPS, *rules)) == ["garden-ledger"]


def test_a_redirected_memo_meets_every_hold_of_its_new_recipient() -> None:
    rules = (
        "{name: move, to: bakery-ops}",
        "{name: old, match: {to: garden-ops}, action: hold, cross_organizations: true}",
        "{name: new, match: {to: bakery-ops}, action: hold}",
    )
    [route] = decide(SHOP_TO_OPS, *rules).routes
    assert keys(route) == ("rule:old", "rule:new", "boundary:bakery-ops")
    assert all(words in route.reason for words in ("rule old", "rule new", "boundary"))
    assert delivered(decide(SHOP_TO_OPS, *rules, lifted=keys(route))) == ["bakery-ops"]


def test_two_ways_to_one_node_give_one_copy_with_the_holds_of_both() -> None:
    rules = "{name: move, to: garden-ops}", "{name: wait, match: {to: garden-ledger}, action: hold}"
    [route] = decide("To: garden-ops, garden-ledger", *rules).routes
    assert keys(route) == ("rule:wait",)


def test_a_rule_decides_for_a_memo_with_no_recipient_in_the_coordinators_inbox() -> None:
    assert delivered(decide("Subject: x", "{name: r, to: garden-ops}")) == ["garden-ops"]
    assert delivered(decide("To: help", "{name: r, match: {to: help}, to: garden-ops}")) == ["garden-ops"]
    assert keys(decide("To: ops", "{name: r, to: garden-ops}")) == ("address",)
    assert decide("Subject: x", "{name: r, action: reject}").verdict == "reject"


def test_a_redirect_to_no_node_holds_the_memo() -> None:
    assert keys(decide(SHOP_TO_OPS, "{name: r, to: gone}")) == ("address",)


@pytest.mark.parametrize("to", ["bakry-ops", "till", "org:bakery", "garden-ops @ Bakery/ops", "garden-ledger"])
def test_a_session_never_learns_the_name_of_a_node_that_it_may_not_write_to(to: str) -> None:
    decision = decide(f"To: {to}", "{name: r, match: {to: garden-ledger}, to: bakery-ops}", origin=SESSION)
    assert decision.verdict == "hold"
    assert "bakery-" not in decision.reason + "".join(route.reason for route in decision.routes)


def test_an_edit_to_a_delivered_memo_meets_the_rules_again() -> None:
    check = router("{name: r, match: {subject: '*production*'}, action: reject}").recheck
    edited = parse(b"Subject: production\nStatus: done")
    assert [hold.key for hold in check(edited, "a.md", "bakery-ops", "garden-ops", ()).holds] == ["status", "rule:r"]
    assert not check(edited, "a.md", "bakery-ops", "garden-ops", ("status", "rule:r")).holds


def test_every_hold_that_an_approval_would_lift_is_named() -> None:
    check = router(*(f"{{name: r{n}, match: {{subject: x}}, action: hold}}" for n in range(7))).recheck
    reason = check(parse(b"Subject: x"), "a.md", "bakery-ops", "garden-ops", ()).reason
    assert all(f"r{n}" in reason for n in range(7))


def test_reachable_nodes_are_those_that_any_memo_may_go_to() -> None:
    routes = router(
        "{name: a, match: {to: 007}, cross_organizations: true}",
        "{name: b, match: {subject: hello}, cross_organizations: true}",
    )
    nodes = routes.reachable("bakery-ops", [frozenset({"bakery-ops", "garden-shop"})])
    assert [node.name for node in nodes] == ["garden-shop", "bakery-till", "007"]


def test_a_command_finds_one_node_or_lists_the_candidates() -> None:
    assert router().find("TILL").name == "bakery-till"
    with pytest.raises(MeshError, match="garden-ops or bakery-ops"):
        router().find("tag:servers")


@pytest.mark.parametrize(
    "text",
    [
        "# Memo\n\n## From: garden-shop\n## To: garden-ops\n## Subject: Hose",
        "### **From:** garden-shop\n\n### **To:** garden-ops\n\n### Subject: Hose\n",
        "# Hose\n\n## From\n\ngarden-shop\n\n## To\n\ngarden-ops\n\n## Details\n\nIt leaks.",
        "From: garden-shop\nTo: garden-ops, Head of Operations\nSubject: Hose",
        "From: garden-shop\nTo: garden-ops - Senior Engineer\nSubject: Hose",
        "From: garden-shop\nOwner: garden-ops\nSubject: Hose",
        "From: garden-shop\n**Assigned to:** ops\nSubject: Hose",
        "From: garden-shop\nOwner: garden-ledger\nTo: garden-ops\nSubject: Hose",
    ],
)
def test_headers_as_people_write_them(text):
    decision = decide(text)
    assert (decision.sender, delivered(decision), parse(text.encode()).subject) == (
        "garden-shop",
        ["garden-ops"],
        "Hose",
    )


@pytest.mark.parametrize("second", ["garden-ledgr", "Keeper of Keys", "dev-server"])
def test_what_may_be_a_second_recipient_holds_the_memo(second):
    decision = decide(f"From: garden-shop\nTo: garden-ops, {second}")
    assert decision.verdict == "hold" and "beside garden-ops" in decision.reason


@pytest.mark.parametrize("word", ["BLOCKING", "ASAP", "🚨 emergency", "Sev-1", "very high"])
def test_a_rule_for_urgent_memos_knows_other_words(word):
    rule = "{name: ask, match: {priority: urgent}, action: hold}"
    assert decide(f"To: garden-ops\nPriority: {word}", rule).verdict == "hold"
    assert decide(f"To: garden-ops\nPriority: not {word}", rule).verdict == "deliver"


def test_registries_of_other_tools(tmp_path):
    (tmp_path / "code/ferry").mkdir(parents=True)
    text = b"projects:\n- {id: tides, repo_path: code/tides}\n- {name: ferry, source: {checkout: code/ferry}}\n"
    registry = parse_registry(tmp_path / "registry.yaml", text)
    assert {name: node.path for name, node in registry.nodes.items()} == {"tides": tmp_path.resolve() / "code/tides"}
    assert "`source.checkout` seems to hold its folder" in registry.problems[0]
