"""What holds for any memo, any STATE.md and any address."""

from datetime import date
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from mesh_bus.config.document import BadYaml, parse_yaml
from mesh_bus.config.registry import parse_registry
from mesh_bus.errors import Unreadable
from mesh_bus.memos import front
from mesh_bus.memos.actions import actions, add_notes, notes, tick_all
from mesh_bus.memos.compose import compose
from mesh_bus.memos.memo import parse
from mesh_bus.nodes.next_actions import MOST_ACTIONS
from mesh_bus.nodes.state import for_prompt, read_state
from mesh_bus.operations.question_file import answer_in, yes_or_no
from mesh_bus.routing.addresses import Addresses

quick = settings(max_examples=120, derandomize=True, deadline=None, database=None)

REGISTRY = parse_registry(
    Path("/mesh/registry.yaml"),
    b"""
- {name: web, path: /p/harbor/site, organization: harbor, aliases: [shop], tags: [front]}
- {name: infra, path: /p/harbor/infra, organization: harbor, aliases: ["Ops, West"]}
- {name: orchard, path: /p/orchard/site, organization: orchard, aliases: [shop, trees], tags: [front]}
""",
)
ADDRESSES = Addresses(REGISTRY)


def made_of(*pieces):
    return st.lists(st.sampled_from(pieces) | st.text(st.characters(codec="utf-8"), max_size=3), max_size=25).map(
        "".join
    )


MARKDOWN = ("\n", "\n\n", "---\n", "```\n", "<!--", "-->", "- [ ] do\n", "- [x] did\n", "# ", "> ", "    ", "| ", "- ")
HEADERS = ("**To:** web\n", "From: infra\n", "to: ", "subject: ", "parameters:\n", "[", "]", "{", "&a ", "*a", '"')
SECTIONS = ("## Blockers\n", "## Next Actions\n", "## Recent Progress\n", "### 2026-02-30\n", "None\n", "BLOCKED")
FIELDS = ("**Last Updated:** ", "2026-11-03", "3 Nov 2026", "**Status:** ", "Current Focus: ")
memos = made_of(*MARKDOWN, *HEADERS, "## Completion Notes\n")
states = made_of(*MARKDOWN, *SECTIONS, *FIELDS)
addresses = made_of("web", "shop", "trees", "site", "tag:front", "org:", "/p/orchard/site", ", ", " @ ", "(", ")", "`")


def check_memo(data):
    try:
        memo = parse(data)
        front.parameters(front.split(memo.text)[0])
    except Unreadable as error:
        assert str(error)
        return
    assert all("\n" not in value for value in (memo.sender, memo.subject, *memo.to, *memo.cc))
    before = actions(memo.text)
    assert [(a.text, True) for a in before] == [(a.text, a.ticked) for a in actions(tick_all(memo.text))]


def check_state(text):
    state = read_state(text)
    assert state.blocked == bool(state.evidence) and len(state.next_actions) <= MOST_ACTIONS
    assert all(line.isprintable() or "\n" not in line for line in (state.evidence, state.focus, *state.next_actions))
    assert len(for_prompt(text, 150)) <= 150


def check_address(value):
    web = REGISTRY.nodes["web"]
    found = ADDRESSES.resolve(value, web)
    assert found and all(each.nodes for each in found if each.found)
    assert all(len(each.nodes) == 1 for each in found if each.kind == "node")
    if any(node.name == "orchard" for each in found if each.found for node in each.nodes):
        # Only its name, path or organization reaches it from outside, never an alias, folder name or tag.
        assert "orchard" in "".join(filter(str.isalpha, value.casefold()))


@quick
@given(memos.map(str.encode) | st.binary())
def test_any_bytes_are_a_memo_or_are_refused_with_a_reason(data):
    check_memo(data)


@quick
@given(memos, memos, st.lists(memos, max_size=3))
def test_no_subject_body_or_action_changes_whom_a_composed_memo_is_for(subject, body, todo):
    memo = parse(compose(sender="infra", to=["books"], subject=subject, body=body, actions=[*todo, "Last"]))
    assert (memo.sender, memo.to, memo.cc, memo.other_to, memo.type, memo.status) == (
        "infra",
        ("books",),
        (),
        (),
        "",
        "",
    )
    assert actions(memo.text)[-1].text == "Last"


@quick
@given(memos, memos)
def test_notes_can_be_added_to_any_memo_and_change_no_action(text, written):
    after = add_notes(text.replace("\r", ""), f"Done. {written}")
    assert "Done." in notes(after)
    assert [(a.text, a.ticked) for a in actions(after)] == [(a.text, a.ticked) for a in actions(text.replace("\r", ""))]


@quick
@given(memos.filter(lambda text: text.isascii() and "\r" not in text and "\0" not in text))
def test_line_ends_and_a_byte_order_mark_change_nothing_in_a_memo(text):
    def read(data):
        try:
            memo = parse(data)
        except Unreadable:
            return None
        return memo.headers, memo.subject, actions(memo.text)

    assert read(text.replace("\n", "\r\n").encode("utf-8-sig")) == read(text.encode())


@quick
@given(states)
def test_any_text_is_a_state_that_fits_its_limits(text):
    check_state(text)


@quick
@given(states.filter(lambda text: "\r" not in text))
def test_line_ends_change_nothing_in_a_state(text):
    assert read_state(text.replace("\n", "\r\n")) == read_state(text)


@quick
@given(st.dates(date(2000, 1, 1), date(2099, 1, 1)), st.sampled_from(["%Y-%m-%d", "%d %B %Y", "%b %d, %Y"]))
def test_an_unambiguous_date_is_read_as_written(day, form):
    assert read_state(f"# State\n\n**Last Updated:** {day:{form}}\n").last_updated == day


@quick
@given(addresses)
def test_no_address_reaches_another_organization_without_naming_it(value):
    check_address(value)


@quick
@given(
    st.lists(st.sampled_from(["web", "infra", "orchard", "shop", "Ops, West"]), min_size=1, max_size=4),
    st.sampled_from([", ", ",", " & ", " and ", "; "]),
    st.sampled_from(["{}", "`{}`", "@{}", "**{}**", "{} (for now)"]),
    st.sampled_from([str, str.upper, str.title]),
)
def test_decoration_and_letter_case_change_no_recipient(names, separator, form, case):
    found = ADDRESSES.resolve(separator.join(form.format(case(name)) for name in names), REGISTRY.nodes["web"])
    meant = [{"shop": "web", "Ops, West": "infra"}.get(name, name) for name in names]
    assert [node.name for each in found if each.found for node in each.nodes] == meant


@quick
@given(memos)
def test_any_text_is_yaml_or_is_refused_with_a_reason(text):
    try:
        parse_yaml(text)
    except BadYaml as error:
        assert str(error)


@quick
@given(made_of("yes", "no", "not", "but", " ", ", ", "ok", "don't", "?", "\n"))
def test_an_answer_with_a_no_or_a_doubt_in_it_never_approves(answer):
    if yes_or_no(answer_in(f"## Answer\n{answer}")):
        assert not {"no", "not", "but", "don't"}.intersection(answer_in(f"## Answer\n{answer}").split())
