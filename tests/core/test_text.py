from hypothesis import given
from hypothesis import strategies as st

from sartor_core.console.tables import short_names, table
from sartor_core.text import printable

NAME = st.lists(st.sampled_from(["Apparel", " > ", "Shirt", "a", " ", "…"]), min_size=1).map(
    "".join
)


@given(st.lists(NAME, min_size=1, unique=True), st.integers(3, 30))
def test_short_names_stay_different(names, limit):
    short = short_names(names, limit)
    assert len(set(short.values())) == len(names)
    assert all(short[name] == name for name in names if len(name) <= limit)


def test_short_names_keep_the_part_that_differs():
    assert [*short_names(["golden retriever", "goldfish"], 9).values()] == ["golden r…", "goldfish"]
    assert [*short_names(["product_line_red", "product_line_blue"], 9).values()] == [
        "…red",
        "…blue",
    ]


def test_only_what_could_act_is_escaped():
    assert printable("a\x1b[2J\n\u202e\u2028") == r"a\x1b[2J\n\u202e\u2028"
    assert printable(name := "تی\u200cشرت 青\u3000い\xa0") == name


def test_wide_characters_keep_a_table_in_line():
    assert table(["name", "n"], [["青い", 1]], "<>") == "name  n\n青い  1"
