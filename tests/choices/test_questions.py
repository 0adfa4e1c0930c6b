"""Questions as people save them."""

import ast
import json
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from calibkit import CalibkitError, CalibkitWarning, choose, read_table
from calibkit.choices.conventions import TIE, as_list
from calibkit.choices.questions import Question, read_questions
from calibkit.tasks.download import fetch
from scripts import multiple_choice as script

CLEAN = [("Sum?", ["4", "None", "x, y"], 1), ("Hm?", ["yes", "no"], None)]
LETTERED = pd.DataFrame(
    {"question": ["Sum?", "Hm?"], "A": ["4", "yes"], "B": ["None", "no"], "C": ["x, y", None]}
).assign(answer=["B", None])
LISTED = LETTERED[["question", "answer"]].assign(options=[options for _, options, _ in CLEAN])


def read(source, columns=None):
    return [one[2:5] for one in read_questions(source, columns)]


def saved(folder, name, content):
    """Write a file from its text, or from a JSON object for each line."""
    lines = content if isinstance(content, str) else "\n".join(map(json.dumps, content))
    (folder / name).write_text(lines, encoding="utf-8")
    return folder / name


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


COW, KETTLE = ["milk", "ink", "sand", "glue"], ["rope", "paper", "water", "moss"]
TWO = [("What do cows give?", COW, 0), ("What boils in a kettle?", KETTLE, 2)]


def choices(options, labels="ABCD"):
    return [{"text": text, "label": label} for text, label in zip(options, labels, strict=True)]


def lettered(options, form):
    return [form.format(letter, text) for letter, text in zip("ABCD", options, strict=True)]


SHAPES = {
    "ARC": lambda q, o, n: {
        "question": {"stem": q, "choices": choices(o, "1234" if n else "ABCD")},
        "answerKey": "A23"[n],
    },
    "ARC on the Hub": lambda q, o, n: {
        "question": q,
        "choices": {"text": o, "label": [*("1234" if n else "ABCD")]},
        "answerKey": "A23"[n],
    },
    "OpenBookQA on the Hub": lambda q, o, n: {
        "question_stem": q,
        "choices": {"text": o, "label": [*"ABCD"]},
        "answerKey": "ABC"[n],
    },
    "MMLU on the Hub": lambda q, o, n: {"question": q, "choices": o, "answer": n},
    "MedQA": lambda q, o, n: {
        "question": q,
        "answer": o[n],
        "options": dict(zip("ABCD", o, strict=True)),
        "answer_idx": "ABC"[n],
    },
    "AQuA": lambda q, o, n: {"question": q, "options": lettered(o, "{}){}"), "correct": "ABC"[n]},
    "letters": lambda q, o, n: {"question": q, "options": lettered(o, "({}) {}"), "answer": o[n]},
    "texts": lambda q, o, n: {"question": q, "choices": o, "answer": o[n]},
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_benchmark_is_read_as_it_is_published(shape, tmp_path):
    rows = [SHAPES[shape](*one) for one in TWO]
    pd.DataFrame(rows).to_parquet(tmp_path / "q.parquet")
    frame = pd.read_parquet(tmp_path / "q.parquet")  # its lists are NumPy's arrays
    for source in (saved(tmp_path, "q.jsonl", rows), tmp_path / "q.parquet", frame):
        assert read(source) == TWO
    if not any(isinstance(cell, dict) for cell in rows[0].values()):
        frame.to_csv(tmp_path / "q.csv", index=False)
        assert read(tmp_path / "q.csv") == TWO


def test_an_option_with_a_label_and_no_text_does_not_shift_the_others(tmp_path):
    row = SHAPES["ARC"](*TWO[0])
    del row["question"]["choices"][0]["text"]
    with pytest.raises(CalibkitError, match="1 needs one label and one text"):
        read(saved(tmp_path, "q.jsonl", [row]))


def test_mmlus_file_has_no_header_and_another_such_file_takes_numbers(tmp_path):
    lines = [[text, *options, "ABC"[right]] for text, options, right in TWO]
    assert read(saved(tmp_path, "q.csv", "\n".join(map(",".join, lines)))) == TWO
    file = saved(tmp_path, "r.csv", "\n".join(",".join([line[-1], *line[:-1]]) for line in lines))
    with pytest.raises(CalibkitError, match="If the file has no header"):
        read(file)
    assert read(file, {"question": 2, "options": [3, 4, 5, 6], "answer": 1}) == TWO


def test_commonsense_qa_and_llmbar_are_read_as_their_json_says(mirror):
    columns = {"question": "input", "options": ["output_1", "output_2"], "answer": "label"}
    for found, table in [
        (read(fetch(*script.LLMBAR), columns), script.llmbar()),
        (read_with_twins(fetch(*script.COMMONSENSE_QA)), script.commonsense_qa().sort_index()),
    ]:
        assert found == [
            (text.strip(), [one.strip() for one in options], "ABCDE".index(answer))
            for text, options, answer in table.to_numpy()
        ]


def read_with_twins(path):
    with pytest.warns(CalibkitWarning, match="an option stands twice"):
        return read(path)


@pytest.mark.parametrize("names", ["response_A,response_B", "answer_1,answer_2", "A,B"])
def test_a_pair_may_be_a_tie(names, tmp_path):
    file = saved(tmp_path, "q.csv", f"question,{names},answer\nHm?,x,y,Tie\nOk?,x,y,B\nSo?,x,x,")
    assert [right for _, _, right in read(file)] == [TIE, 1, None]


def suggested(file):
    with pytest.raises(CalibkitError) as caught:
        read(file)
    return ast.literal_eval(re.search(r"columns=(\{.*\})", str(caught.value))[1])


@pytest.mark.parametrize(
    "shape",
    [
        lambda q, o, n: {"activity_label": "x", "ctx_a": q[:9], "ctx": q, "endings": o, "label": n},
        lambda q, o, n: dict(zip(["opa", "opb", "opc", "opd"], o, strict=True), goal=q, gold=n),
    ],
)
def test_a_refusal_shows_the_argument_that_reads_the_file(shape, tmp_path):
    file = saved(tmp_path, "q.jsonl", [shape(*one) for one in TWO])
    assert read(file, suggested(file)) == TWO


def test_a_suggestion_leaves_open_what_it_cannot_tell(tmp_path):
    header = "prompt,response_a,response_b,winner_model_a,winner_model_b"
    flags = saved(tmp_path, "q.csv", f"{header}\nName a colour.,Green.,Six.,1,0\nOk?,x,y,0,1")
    no_header = saved(tmp_path, "r.csv", "What is hot?,ice,sun\nWhat is wet?,rain,dust")
    for file in (flags, no_header):
        with pytest.raises(CalibkitError, match="put a name for each"):
            read(file, suggested(file))
    with pytest.raises(CalibkitError, match="winner_model_a speaks of one option only"):
        read(flags, {"question": "prompt", "answer": "winner_model_a"})


def test_a_passage_joins_its_question_and_a_verdict_may_name_a_model():
    table = pd.DataFrame({"story": ["Long.", None, ""], "question": "Hm?", "A": "x", "B": "y"})
    table["winner"] = ["model_b", "tie (bothbad)", "model_a"]
    found = read(table, {"question": ["story", "question"], "answer": "winner"})
    assert [(text, n) for text, _, n in found] == [("Long.\n\nHm?", 1), ("Hm?", TIE), ("Hm?", 0)]


def test_a_mistake_in_columns_is_named(tmp_path):
    file = saved(tmp_path, "q.csv", "goal,A,B,answer\nHm?,x,y,A")
    with pytest.raises(CalibkitError, match="name them in that order: A, B"):
        read(file, {"question": "goal", "options": ["B", "A"]})
    for columns, message in [({"prompt": "goal"}, "Unknown key"), ({"question": "gaol"}, "goal")]:
        with pytest.raises(CalibkitError, match=message):
            read(file, columns)


@pytest.mark.parametrize(
    "options, answers, expected",
    [
        (["C", "D", "A"], ["C", "sand"], [0, 2]),
        (["C", "D", "A"], ["B", "C"], [1, 2]),
        (["C", "D", "A"], ["C", None], "could be letters, or the options' texts"),
        (["x", "y", "z"], [0, 2], [0, 2]),
        (["x", "y", "z"], [1, 4], [0, 3]),
        (["x", "y", "z"], [1, 2], "could be numbers from 0, or numbers from 1"),
        (["x", "y", "z"], [0, 4], "row 1 has the answer '4'"),
        (["x", "y", "z"], ["A", "sand"], "must all be letters, numbers or the options' texts"),
        (["x", "y", "z"], ["tie", "A"], "row 0 has the answer 'tie'"),
        (["2", "0", "1"], [0, None], "could be numbers from 0, or the options' texts"),
    ],
)
def test_one_convention_must_fit_all_the_answers(options, answers, expected):
    table = pd.DataFrame({"question": "Hm?", "options": [options, COW], "answer": answers})
    if isinstance(expected, str):
        with pytest.raises(CalibkitError, match=expected):
            read(table)
    else:
        assert [right for _, _, right in read(table)] == expected


def test_options_lose_their_letters_only_if_all_the_questions_have_them():
    def options(*rows):
        return [one[1] for one in read(pd.DataFrame({"question": "Hm?", "choices": rows}))]

    names, marked = ["A. Lincoln", "B. Franklin"], ["A. x", "(b) y"]
    assert options(names, COW) == [names, COW]
    assert options(marked, ["A) A. Lincoln", "B) B. Franklin"]) == [["x", "y"], names]
    with pytest.raises(CalibkitError, match="may be their letters or may be initials"):
        options(names)
    with pytest.raises(CalibkitError, match="row 2 has options that do not begin with"):
        options(marked, marked, COW)
    dotted = pd.DataFrame({"question": ["Hm?"], "A": "x", "(B)": "y", "C.": "z"})
    assert read(dotted)[0][1] == ["x", "y", "z"]


@pytest.mark.parametrize("place", range(3))
def test_a_question_whose_options_are_letters_is_no_header(place, tmp_path):
    lines = ["What do cows give?,milk,ink,sand,glue,A", "Which one boils?,rope,tea,moss,ink,B"]
    lines.insert(place, "Which grade is best?,A,B,C,D,A")
    file = saved(tmp_path, "q.csv", "\n".join(["question,A,B,C,D,answer", *lines]))
    assert len(read_table(file, header=True)) == 3
    assert [[text, *options] for text, options, _ in read(file)] == [
        line.split(",")[:5] for line in lines
    ]


@pytest.mark.filterwarnings("ignore::calibkit.CalibkitWarning")
def test_a_column_named_n_is_no_option_and_no_option_is_dropped():
    assert read(LETTERED.assign(n=[1, 2])) == CLEAN
    for names in ([*"ABCDEFGHIJKLMNOPQRSTUVWXYZ", "AA"], [f"option_{n}" for n in range(27)]):
        with pytest.raises(CalibkitError, match="from 2 to 26 options"):
            read(pd.DataFrame({"question": ["Hm?"]} | {name: name for name in names}))


@given(st.lists(st.text("ab '\",[]\\\n/é😀", min_size=1), min_size=2, max_size=9))
def test_a_list_in_a_cell_comes_back_whoever_wrote_it(items):
    for written in (json.dumps(items), repr(items), str(np.array(items, dtype=object))):
        assert as_list(written) == items


@pytest.mark.parametrize(
    "more, message",
    [
        (
            {"Passage": "Long."},
            'nothing is taken from passage.*"question": \\["Passage", "question"',
        ),
        (
            {"Correct answer": "A"},
            'nothing is taken from correct answer.*"answer": "Correct answer"',
        ),
        ({"Opton C": "z"}, "nothing is taken from opton c"),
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
        ("question,A,B,D\nHm?,x,y,z", "q.csv has the columns question, A, B, D, and it is not"),
        ("question,A,B,B\nHm?,x,y,z", "q.csv has the columns"),
        ("question,A,B,options\nHm?,x,y,z", "q.csv has the columns"),
        ("prompt,A,B\nHm?,x,y", "q.csv has the columns"),
        ("question,A,B,answer\nOk?,x,y,A\nHm?,x,y,1", "q.csv, line 3 has the answer '1', which"),
        ("question,A,B,C,answer\nHm?,x,y,,C", "line 2 has the answer 'C', which is none"),
        ("question,A,B,C\nHm?,x,,z", "line 2 has a blank option before a filled one"),
        ("question,A,B,C\nHm?,x,,", "line 2 needs from 2 to 26 options"),
        ("question,A,B,keep_order\nHm?,x,y,si", "line 2 has 'si' under keep_order"),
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
    speaking += ["None of the above, because the sun is a star and not a planet at all"]
    speaking += ["Both A and B are equally good", "All"]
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


def test_a_marked_question_keeps_its_order_even_before_a_judge(tiny):
    table = pd.DataFrame({"question": "Hm?", "A": "x", "B": "Keins davon", "keep_order": [None, 1]})
    for template in (None, "judge"):
        found = choose(table, tiny, template=template, calibration="all_orders", progress=False)
        assert list(found["by_order"].str.len()) == [2, 1]
