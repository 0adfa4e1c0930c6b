import pytest
from hypothesis import given
from hypothesis import strategies as st

from calibkit import CalibkitError, Prompt

TEMPLATE = "Review: {text}\nSentiment: {label}"


def test_a_prompt_is_instruction_examples_and_query_joined_by_blank_lines():
    prompt = Prompt(TEMPLATE, {0: ["bad", "poor"], 1: "good"}, "Judge.", [("Dull.", 0)])
    assert (
        prompt.render("Fun.")
        == "Judge.\n\nReview: Dull.\nSentiment: bad\n\nReview: Fun.\nSentiment:"
    )
    assert prompt.continuations() == [[" bad", " poor"], [" good"]]


def test_text_after_the_label_stands_in_examples_but_not_in_the_query():
    prompt = Prompt("{text} I {label} {{it}}.", ["hated", "liked"], examples=[("Dull.", "hated")])
    assert prompt.render("Fun.") == "Dull. I hated {it}.\n\nFun. I"


@given(st.lists(st.sampled_from(["{label}", "{text}", "{", "}}", "{0}", "\\1", "a"])).map("".join))
def test_braces_in_a_text_stay_text(text):
    prompt = Prompt("<{text}> {label}", ["a", "b"], text, [(text, "a")])
    assert prompt.render(text) == (text and f"{text}\n\n") + f"<{text}> a\n\n<{text}>"


@pytest.mark.parametrize(
    "template, ending",
    [(TEMPLATE, "\n"), ("{text} {label}.", "."), ("{text} {label} it all", " it")],
)
def test_a_labels_end_is_scored_only_if_one_label_begins_another(template, ending):
    assert Prompt(template, ["1", "12"]).continuations() == [[" 1" + ending], [" 12" + ending]]
    assert Prompt(template, ["1", "21"]).continuations() == [[" 1"], [" 21"]]


@pytest.mark.parametrize(
    "arguments, message",
    [
        (("Review: {text}", ["a", "b"]), "needs {label} exactly once"),
        (("{label} {text}", ["a", "b"]), "before {label}"),
        (
            (TEMPLATE, ["a", "b"], "", [("x", "c")]),
            "Example 1 has the label 'c', which is not among",
        ),
        ((TEMPLATE, {0: "a", 1: ["b", "a "]}), "classes 0 and 1 have the same word"),
        ((TEMPLATE, ["a", "a"]), "same word"),
        ((TEMPLATE, ["a", " "]), "Give it some text"),
        ((TEMPLATE, "ab"), "at least two labels"),
        ((TEMPLATE, ["a", "b"], "", [(None, "a")]), "has None where"),
        (("{x} {y} {label}", ["a", "b"], "", [("text", "a")]), "fields x, y"),
    ],
)
def test_a_mistake_in_a_prompt_is_named(arguments, message):
    with pytest.raises(CalibkitError, match=message):
        Prompt(*arguments)
