"""Questions as people save them."""

import pandas as pd
import pytest

from calibkit import CalibkitError, CalibkitWarning, choose
from calibkit.choices.questions import Question, read_questions

CLEAN = [("Sum?", ["4", "None", "x, y"], 1), ("Hm?", ["yes", "no"], None)]
LETTERED = pd.DataFrame(
    {"question": ["Sum?", "Hm?"], "A": ["4", "yes"], "B": ["None", "no"], "C": ["x, y", None]}
).assign(answer=["B", None])
LISTED = LETTERED[["question", "answer"]].assign(options=[options for _, options, _ in CLEAN])


def read(source):
    return [one[2:] for one in read_questions(source)]


@pytest.mark.parametrize("table", [LETTERED, LISTED], ids=["letters", "list"])
@pytest.mark.parametrize("name", ["q.csv", "q.xlsx", "q.jsonl", "q.parquet"])
def test_a_table_reads_the_same_from_every_kind_of_file(table, name, tmp_path):
    path, untidy = tmp_path / name, table.rename(columns=str.swapcase).assign(id=[7, 9])
    {
        ".csv": untidy.to_csv,  # with pandas' unnamed index
        ".xlsx": untidy.to_excel,
        ".jsonl": lambda path: untidy.to_json(path, orient="records", lines=True),
        ".parquet": untidy.to_parquet,
    }[path.suffix](path)
    assert read(path) == read(table) == CLEAN


def test_headers_answers_and_numbers_may_be_untidy():
    table = {"Answer ": ["(b)", "a."], "Option_B": [4, 5], "option a": [" x ", "y"], "C": [6, None]}
    found = read(pd.DataFrame(table).assign(Question="Hm? "))
    assert found == [("Hm?", ["x", "4", "6"], 1), ("Hm?", ["y", "5"], 0)]


def test_options_lose_letters_that_they_carry_already():
    table = pd.DataFrame({"question": "Hm?", "choices": [["A. x", "(b) y"], ["A. Lincoln", "y"]]})
    assert [options for _, options, _ in read(table)] == [["x", "y"], ["A. Lincoln", "y"]]
    dotted = pd.DataFrame({"question": ["Hm?"], "A": "x", "(B)": "y", "C.": "z"})
    assert read(dotted)[0][1] == ["x", "y", "z"]


@pytest.mark.parametrize(
    "more, message",
    [
        ({"Passage": "Long."}, "passage is not used"),
        ({"Correct answer": "A"}, "correct answer is not used"),
        ({"C": "-", "D": "-"}, "In 1 question, an option stands twice"),
    ],
)
def test_what_may_be_a_slip_gets_a_warning(more, message):
    with pytest.warns(CalibkitWarning, match=message):
        read(pd.DataFrame({"question": ["Hm?"], "A": "x", "B": "y"} | more))


def test_a_pair_keeps_an_empty_reply_and_a_list_keeps_its_spaces():
    pairs = pd.DataFrame({"question": "Hm?", "A": ["x", None], "B": [None, "y"], "answer": "B"})
    assert read(pairs) == [("Hm?", ["x", ""], 1), ("Hm?", ["", "y"], 1)]
    assert read(pd.DataFrame({"question": "Hm?", "options": [["  x", ""]]}))[0][1] == ["  x", ""]


@pytest.mark.filterwarnings("ignore::calibkit.CalibkitWarning")
@pytest.mark.parametrize(
    "text, message",
    [
        ("question,A,B,D\nHm?,x,y,z", "q.csv has the columns question, A, B, D, but needs"),
        ("question,A,B,B\nHm?,x,y,z", "q.csv has the columns"),
        ("question,A,B,options\nHm?,x,y,z", "q.csv has the columns"),
        ("prompt,A,B\nHm?,x,y", "q.csv has the columns"),
        ("question,A,B,answer\nOk?,x,y,A\nHm?,x,y,1", "q.csv, line 3 has the answer '1', which"),
        ("question,A,B,C,answer\nHm?,x,y,,C", "line 2 has the answer 'C', .* letters A, B."),
        ("question,A,B,C\nHm?,x,,z", "line 2 has a blank option before a filled one"),
        ("question,A,B,C\nHm?,x,,", "line 2 needs from 2 to 26 options"),
        ("question,options\nHm?,['x' 'y']", "line 2 needs from 2 to 26 options"),
        ("question,options\nHm?,x or y", "line 2 needs from 2 to 26 options"),
        (f'question,options\nHm?,"{list(range(27))}"', "line 2 needs from 2 to 26 options"),
        ("question,A,B\n,x,y", "line 2 has no question"),
        ("question,A,B\nOk?,x,y\nOk?,y,z\nHm, well?,x,y", "line 4"),
        ("question,A,B,\nOk?,x,y,\nOk?,y,z,\nHm, well?,x,y", "line 4"),
    ],
)
def test_a_mistake_names_the_file_and_the_row(text, message, tmp_path):
    (tmp_path / "q.csv").write_text(text)
    with pytest.raises(CalibkitError, match=message):
        read(tmp_path / "q.csv")


def test_an_option_that_speaks_of_the_others_is_told_from_one_that_does_not():
    def refers(option):
        return Question(0, "", "", ["x", "y", "z", option], None).refers_to_others()

    speaking = ["All of the above", "none of these.", "NONE OF THE ABOVE is true", "Both A and B"]
    speaking += [
        "(a) & (c)",
        "A, B",
        "Neither A nor B",
        "B only",
        "All the above",
        "Options a or b",
    ]
    speaking += ["Both", "Neither.", "All are correct", "Both 1 and 2", "Either of the first two"]
    plain = ["None", "above the door", "A", "Vitamin A and C", "a + b", "X and Y", "I and II only"]
    assert all(map(refers, speaking)) and not any(map(refers, plain))


def test_such_questions_keep_their_order_and_are_counted(tiny):
    table = pd.DataFrame({"question": "Hm?", "A": "x", "B": "y", "C": ["z", "Both A and B"]})
    with pytest.warns(CalibkitWarning, match=r"In 1 question.*row 1\). Their order is kept"):
        found = choose(table, tiny, progress=False)
    assert list(found["by_order"].str.len()) == [3, 3, 1, 1]
    assert list(found["consistent"].isna()) == [False, False, True, True]
    with pytest.warns(CalibkitWarning, match='needs by="letter"'):
        choose(table, tiny, by="text", progress=False)
    with pytest.raises(CalibkitError, match="row 0 has a blank option"):
        choose(table[:1].drop(columns="C").assign(B=""), tiny, by="text")
