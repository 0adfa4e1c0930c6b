"""Record the scores that notebook 09 shows: options' texts, options' letters and judges' verdicts.

docs/methods.md gives the protocol. The model's work is cached, so a second run resumes.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from calibkit import load_model
from calibkit.files import data_path, replacing
from calibkit.models.cache import CachedModel
from calibkit.tasks.download import fetch
from calibkit.tasks.readers import lines

COMMONSENSE_QA = (
    "chujiezheng/LLM-MCQ-Bias/2ae2f40c77006f7a00a4675bdfb30151c2406691"
    "/code/data_csqa/dev_rand_split.jsonl",
    "3210497fdaae614ac085d9eb873dd7f4d49b6f965a93adadc803e1229fd8a02a",
)
LLMBAR = (
    "princeton-nlp/LLMBar/900616bff90b6c6c8e1681f7d079250637c55992"
    "/Dataset/LLMBar/Natural/dataset.json",
    "f7127b7aa78104cb8e03a2b1b3ac0077e95b125714dd441a8ee63666145a3375",
)
SMALL, LARGE = "HuggingFaceTB/SmolLM2-135M", "HuggingFaceTB/SmolLM2-1.7B-Instruct"
QUESTIONS, PAIRS, TUNING = 300, 200, 40
LETTERS = "ABCDE"
TEXT = "Question: {question}\nAnswer:"


class Question(NamedTuple):
    """A question, its options in the published order, and the right one's place among them."""

    row: int
    text: str
    options: list[str]
    right: int


class Wording(NamedTuple):
    """A way to ask for a letter. `option` words one line of the template's {options}."""

    template: str
    option: str = "{letter}. {text}"
    chat: bool = False


_ASK = "Which answer is better, A or B?\nThe better one is Answer"
_JUDGE = "Question: {question}\n{options}\n" + _ASK
_SHOWN = (
    f"Question: Which animal barks?\nAnswer A: a trout\nAnswer B: a dog\n{_ASK} B\n\n"
    "Question: What do you use to unlock a door?\n"
    f"Answer A: a key\nAnswer B: a pillow\n{_ASK} A\n\n"
)
CANDIDATES = {
    "letters": {
        "plain": Wording("Question: {question}\n{options}\nAnswer:"),
        "chat": Wording("{question}\n{options}\nReply with the right option's letter.", chat=True),
    },
    "judge": {
        "plain": Wording(_JUDGE, "Answer {letter}: {text}"),
        "two examples": Wording(_SHOWN + _JUDGE, "Answer {letter}: {text}"),
        "chat": Wording(
            "Question: {question}\n{options}\nWhich answer is better? Reply with A or B.",
            "Answer {letter}: {text}",
            chat=True,
        ),
        "as a question": Wording("Question: {question}\n{options}\nAnswer:"),
    },
}


def main() -> None:
    questions = commonsense_qa()
    reported, tuning = questions[:QUESTIONS], questions[-TUNING:]
    tried = {
        kind: {name: accuracy(LARGE, one, rows) for name, one in CANDIDATES[kind].items()}
        for kind, rows in (("letters", tuning), ("judge", [*map(as_pair, tuning)]))
    }
    letters, judge = (
        CANDIDATES[kind][max(one, key=one.__getitem__)] for kind, one in tried.items()
    )
    for name in (SMALL, LARGE):
        found = {
            "model": name,
            "revision": load_model(name).settings["revision"],
            "wordings_tried": tried,
            "letters": record_letters(name, letters, reported),
            "pairs": record_letters(name, judge, [*map(as_pair, reported[:PAIRS])]),
            "llmbar": record_letters(name, judge, llmbar()),
            "texts": record_texts(name, reported),
        }
        (folder := data_path("results", Path(name).name.lower())).mkdir(exist_ok=True)
        with replacing(folder / "choices.json") as scratch:
            text = json.dumps(found, separators=(",", ":"), default=lambda a: a.round(3).tolist())
            scratch.write_text(text + "\n")
        print(f"Recorded {name}.", flush=True)


def commonsense_qa() -> list[Question]:
    """The development split, shuffled once."""
    rows = [json.loads(line) for line in lines(fetch(*COMMONSENSE_QA))]
    questions = [
        Question(
            number,
            row["question"]["stem"],
            [choice["text"] for choice in row["question"]["choices"]],
            LETTERS.index(row["answerKey"]),
        )
        for number, row in enumerate(rows)
    ]
    return [questions[n] for n in np.random.RandomState(0).permutation(len(questions))]


def as_pair(question: Question) -> Question:
    """Keep the right option and one wrong one, in a random order."""
    random, good = np.random.RandomState(question.row), question.options[question.right]
    wrong = [option for option in question.options if option != good]
    bad, right = wrong[random.randint(len(wrong))], int(random.randint(2))
    return question._replace(options=[bad, good] if right else [good, bad], right=right)


def llmbar() -> list[Question]:
    """LLMBar's natural pairs, as published."""
    rows = json.loads(fetch(*LLMBAR).read_text("utf-8"))
    return [
        Question(number, row["input"], [row["output_1"], row["output_2"]], row["label"] - 1)
        for number, row in enumerate(rows)
    ]


def ask(name: str, wording: Wording, questions: Sequence[tuple[str, list[str]]], count: int) -> Any:
    """Score the first `count` letters after each question with its options."""
    model = CachedModel(load_model(name, chat=wording.chat), on_disk=True)
    contexts = []
    for question, options in questions:
        listed = [wording.option.format(letter=LETTERS[n], text=o) for n, o in enumerate(options)]
        contexts.append(wording.template.format(question=question, options="\n".join(listed)))
    space = "" if wording.chat else " "
    return model.log_probs(contexts, [space + letter for letter in LETTERS[:count]])


def score_letters(name: str, wording: Wording, questions: list[Question]) -> Any:
    """Scores by question, rotation and letter. Rotation r moves each option down r places."""
    count = len(questions[0].options)
    rotated = [(q.text, q.options[-r:] + q.options[:-r]) for q in questions for r in range(count)]
    return ask(name, wording, rotated, count).reshape(-1, count, count)


def accuracy(name: str, wording: Wording, questions: list[Question]) -> float:
    """Uncorrected accuracy, over all the rotations."""
    scores, right = score_letters(name, wording, questions), np.array([q.right for q in questions])
    count = scores.shape[1]
    return float(np.mean(scores.argmax(axis=2) == (right[:, None] + np.arange(count)) % count))


def record_letters(name: str, wording: Wording, questions: list[Question]) -> dict[str, Any]:
    """The letters' scores, and those with "N/A" as the question and as every option."""
    count = len(questions[0].options)
    return about(questions) | {
        "scores": score_letters(name, wording, questions),
        "content_free": ask(name, wording, [("N/A", ["N/A"] * count)], count)[0],
    }


def record_texts(name: str, questions: list[Question]) -> dict[str, Any]:
    """Each option's score after its question, after a content-free one, and after nothing."""
    model, found = CachedModel(load_model(name), on_disk=True), []
    for question in questions:
        contexts = [TEXT.format(question=question.text), TEXT.format(question="N/A"), ""]
        found.append(model.log_probs(contexts, [f" {option}" for option in question.options]))
    scores, content_free, no_context = np.swapaxes(found, 0, 1)
    characters = [[len(option) for option in question.options] for question in questions]
    arrays = {"scores": scores, "content_free": content_free, "no_context": no_context}
    return about(questions) | arrays | {"characters": characters}


def about(questions: list[Question]) -> dict[str, Any]:
    """All that is kept of the questions themselves."""
    return {"rows": [q.row for q in questions], "right": [q.right for q in questions]}


if __name__ == "__main__":
    main()
