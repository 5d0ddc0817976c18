import enum

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from towline._common.checks import check_name, check_text
from towline._common.errors import ConfigError, InvalidJob
from towline._common.text import printable, scrub, suggest

ANY_TEXT = st.text(st.characters(exclude_categories=()))


@pytest.mark.parametrize("name", ["a", "shop.charge", "two words", "x" * 128, "é" * 64, "📦"])
def test_names_are_accepted(name):
    assert check_name(name, "queue") == name


@pytest.mark.parametrize("name", ["", None, 7, b"a", "x" * 129, "é" * 65, "a\0", "a\n", "\x1b[2J", "\x85", "\ud800"])
def test_bad_names_are_refused_with_the_given_error(name):
    with pytest.raises(ConfigError, match=r"^queue "):
        check_name(name, "queue", ConfigError)


def test_an_enum_member_counts_as_its_value():
    queues = enum.Enum("Queues", {"MAIL": "mail"}, type=str)
    for checked in check_name(queues.MAIL, "queue"), check_text(queues.MAIL, "key", 9):
        assert (type(checked), checked) == (str, "mail")


def test_text_is_limited_in_characters():
    assert check_text("📦\n ", "key", 3) == "📦\n "
    for bad in "abcd", "\0", "\udc00", 7:
        with pytest.raises(InvalidJob, match=r"^key "):
            check_text(bad, "key", 3)


@settings(derandomize=True, deadline=None)
@given(ANY_TEXT, st.integers(0, 40))
def test_scrubbed_text_is_storable_and_fits(text, limit):
    data = scrub(text, limit).encode()
    assert len(data) <= limit
    assert b"\0" not in data


def test_scrub_keeps_both_ends():
    assert scrub("a\0\ud800", 100) == "a\ufffd\ufffd"
    assert scrub("first" + "-" * 100 + "final", 17) == "first [...] final"


def test_printable_shows_what_would_steer_a_terminal():
    assert printable("é📦\x1b[2J\r\n\x9b\u202e\ud800") == r"é📦\x1b[2J\r\n\x9b\u202e\ud800"
    assert printable("a\n\tb\r", lines=True) == "a\n\tb\\r"


def test_suggest_names_only_a_near_choice():
    assert suggest("timout", ["lease", "timeout"]) == " Did you mean 'timeout'?"
    assert suggest("zebra", ["lease", "timeout"]) == ""
