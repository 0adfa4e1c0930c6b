"""Record the paper's own family of models. It takes hours, and a second run resumes."""

import os

from calibkit import experiment


def main() -> None:
    os.environ["CALIBKIT_RECORD"] = "1"
    for name in ("gpt2-medium", "gpt2-large"):
        experiment("all", f"openai-community/{name}", shots=[0, 1, 4, 8], seeds=range(3))
    for name in ("gpt2", "gpt2-medium", "gpt2-large"):
        experiment("sst2", f"openai-community/{name}", patterns="all", seeds=range(5))
        experiment("sst2", f"openai-community/{name}", shots=4, seeds=range(5), orders=12)


if __name__ == "__main__":
    main()
