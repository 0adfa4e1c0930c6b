import os
import sys
from types import SimpleNamespace

import pytest
from hypothesis import settings

import calibkit
from calibkit import cli
from calibkit.models.local.model import LocalModel
from tests.parts import Oracle, needs, save_tiny
from tests.sheets import run  # noqa: F401 - a fixture

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
os.environ["CALIBKIT_DEVICE"] = "cpu"  # the tests of a GPU ask for it by name


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    """No test touches the user's cache, or reaches a real data host."""
    monkeypatch.setenv("CALIBKIT_CACHE", str(tmp_path / "cache"))
    if not os.environ.get("CALIBKIT_DATA_MIRROR"):
        monkeypatch.setenv("CALIBKIT_DATA_MIRROR", str(tmp_path / "no mirror"))


@pytest.fixture
def mirror():
    folder = os.environ["CALIBKIT_DATA_MIRROR"]
    needs(os.path.isdir(folder), "the datasets: see CALIBKIT_DATA_MIRROR in docs/development.md")


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    return save_tiny(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def tiny(tiny_folder):
    return calibkit.load_model(tiny_folder)


@pytest.fixture(scope="session")
def oracle(tiny_folder):
    return Oracle(tiny_folder)


@pytest.fixture(scope="session")
def gpt2():
    return calibkit.load_model("openai-community/gpt2")


@pytest.fixture(scope="session")
def smol():
    return calibkit.load_model()


@pytest.fixture
def watch(monkeypatch):
    """Have a function called with the contexts and labels of each request to a local model."""

    def install(see):
        for name in ("log_probs", "log_probs_and_states", "generate"):

            def watched(model, contexts, labels, *more, work=getattr(LocalModel, name)):  # noqa: B008
                see(contexts, labels)
                return work(model, contexts, labels, *more)

            monkeypatch.setattr(LocalModel, name, watched)

    return install


@pytest.fixture
def scored(watch, monkeypatch, tmp_path):
    """The contexts that the model is given. The test runs in an empty folder."""
    monkeypatch.chdir(tmp_path)
    seen = []
    watch(lambda contexts, labels: seen.extend(contexts))
    return seen


@pytest.fixture
def stop_scoring(watch):
    """From this call on, the test fails if a model is asked for anything."""
    return lambda: watch(lambda *_: pytest.fail("The model was asked again."))


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Run the command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def call(*words, defaults=()):
        """`defaults` are pairs of a flag and its value, which apply unless the words have it."""
        pairs = zip(defaults[::2], defaults[1::2], strict=True)
        words += tuple(word for pair in pairs if pair[0] not in words for word in pair)
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["calibkit", *map(str, words)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        out, err = capsys.readouterr()
        return SimpleNamespace(status=stop.value.code, out=out, err=err)

    return call
