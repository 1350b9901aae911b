"""Submits a model with the Python client, waits for it, and asks it something.

Usage: python examples/submit_and_chat.py REPO [URL]
"""

import sys

import seatrial


def main(repo: str, url: str | None = None) -> None:
    with seatrial.connect(url) as client:
        submission_id = client.submit(repo, labels={"from": "example"})
        status = client.wait(submission_id)
        if status.reason:
            sys.exit(f"{submission_id} is {status.status}: {status.reason.message}")
        print(f"{submission_id}: {client.chat(submission_id, 'Hello! Who are you?')}")


if __name__ == "__main__":
    main(*sys.argv[1:])
