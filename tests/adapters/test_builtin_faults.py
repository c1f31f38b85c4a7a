"""The policy on providers' faults, and the parts of the built-in agent that need no worker."""

import time
from email.utils import formatdate

import pytest

from mesh_bus.adapters import keys, lines
from mesh_bus.adapters.catalog import Listing
from mesh_bus.adapters.faults import LONGEST_REST, PATIENCE, Backoff, Fault, Kind, retry_after, verdict
from mesh_bus.config.agents import Price


@pytest.mark.parametrize(
    ("status", "text", "kind"),
    [
        (400, "This model's maximum context length is 8192 tokens", Kind.CONTEXT),
        (400, "prompt is too long: 210000 tokens > 200000 maximum", Kind.CONTEXT),
        (400, "The input token count exceeds the maximum number of tokens allowed", Kind.CONTEXT),
        (500, "Context size has been exceeded.", Kind.CONTEXT),
        (400, "the input length exceeds the context length", Kind.CONTEXT),
        (400, "Your credit balance is too low to access the API", Kind.QUOTA),
        (402, "", Kind.QUOTA),
        (429, "You exceeded your current quota. Please retry in 7.5s.", Kind.PASSING),
        (429, "input tokens exceed your rate limit", Kind.PASSING),
        (400, "API key not valid. Please pass a valid API key.", Kind.KEY),
        (400, "x/y is not a valid model ID", Kind.MODEL),
        (422, "temperature is out of range", Kind.REQUEST),
        (None, "unexpected status 401 Unauthorized", Kind.KEY),
        (None, "exceeded retry limit, last status: 429 Too Many Requests", Kind.PASSING),
        (None, "You've hit your usage limit.", Kind.QUOTA),
        (None, "cannot connect to 127.0.0.1:401", Kind.PASSING),
    ],
)
def test_a_fault_is_known_by_its_status_and_its_words(status, text, kind):
    assert Fault(status, text).kind is kind


def test_retry_after_may_be_seconds_or_a_date():
    assert retry_after({"Retry-After": "12"}) == 12
    assert retry_after({"retry-after": formatdate(time.time() + 7200, usegmt=True)}) == pytest.approx(7200, abs=200)
    assert retry_after({"retry-after": formatdate(0, usegmt=True)}) == 0
    assert {retry_after({"retry-after": value}) for value in ("", "soon", "nan", "inf")} == {None}


@pytest.mark.parametrize(
    ("text", "seconds"), [("try again in 1m30s.", 90), ("Try again in 250ms", 0.25), ('"retryDelay": "41s"', 41)]
)
def test_a_wait_given_in_words_is_honoured(text, seconds):
    assert Fault(429, text).wait == seconds


def test_no_provider_can_rest_an_agent_for_ever():
    assert verdict(Fault(429, "", retry_after=1e12), "m").seconds == LONGEST_REST


def test_pauses_grow_and_fit_the_patience():
    backoff, pauses = Backoff(), []
    while (pause := backoff.pause(Fault(500, ""), sum(pauses))) is not None:
        pauses.append(pause)
    assert len(pauses) == 3
    assert pauses == sorted(pauses)
    assert sum(pauses) <= PATIENCE


def test_retry_after_is_obeyed_until_patience_runs_out():
    backoff, fault = Backoff(), Fault(429, "", retry_after=9)
    assert [backoff.pause(fault, 0), backoff.pause(fault, 9)] == [9, None]


def test_a_listed_price_of_nothing_is_no_price():
    assert Listing("ollama", "m", {"input_cost_per_token": 0.0, "output_cost_per_token": 0.0}).ceiling(10) is None


def test_a_tiered_price_follows_the_size_of_the_request():
    tiers = [
        {"range": [0, 1000], "input_cost_per_token": 1e-6, "output_cost_per_token": 2e-6},
        {"range": [1000, 9000], "input_cost_per_token": 3e-6, "output_cost_per_token": 4e-6},
    ]
    listing = Listing("p", "m", {"tiered_pricing": tiers})
    assert [listing.ceiling(500), listing.ceiling(5000)] == [Price(input=1, output=2), Price(input=3, output=4)]


def test_short_keys_and_passwords_in_urls_are_hidden_too():
    assert keys.redact("x: context at http://me:pw@host", {"K": "x"}, "K") == "[key]: context at http://[key]@host"


def test_stray_output_and_a_torn_line_are_not_messages():
    stream = b"{hello from a start-up hook" + lines.frame({"id": 1}) + b'{"id":2,"res'
    assert list(lines.read(stream.splitlines(keepends=True))) == [{"id": 1}]
