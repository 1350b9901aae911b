"""Makes up support tickets, each with the team that should get it. A model wrote these phrases."""

import random
from collections.abc import Iterator

PROBLEMS = {
    "billing": [
        "I was charged twice for the {item}",
        "the invoice for my {item} shows the wrong amount",
        "my refund for the {item} has not reached my card",
        "you took {number} dollars and I do not know why",
        "the discount code was not applied to the {item}",
        "I need a receipt for order {number}",
    ],
    "shipping": [
        "my {item} has not arrived",
        "the tracking for order {number} has not moved all week",
        "the courier left the {item} at the wrong house",
        "the parcel with my {item} came crushed",
        "can the {item} be delivered to another address",
        "when will order {number} leave the warehouse",
    ],
    "account": [
        "I forgot my password",
        "I want to change the email on my profile",
        "I am locked out after {number} tries to sign in",
        "please delete my profile and my data",
        "someone else has logged in as me",
        "I would like a different user name",
    ],
    "technical": [
        "the {item} will not turn on",
        "the app crashes when I pair the {item}",
        "my {item} shows error {number}",
        "the {item} keeps dropping off the wifi",
        "the update froze my {item}",
        "the battery of the {item} drains in an hour",
    ],
}
ITEMS = ["speaker", "camera", "watch", "keyboard", "router", "tablet", "printer", "headset", "monitor", "lamp"]
OPENINGS = ["", "Hi, ", "Hello, ", "Help, ", "Good morning, ", "Sorry to bother you, but ", "Urgent: "]
CLOSINGS = [".", "!", ". Thanks.", ". Please help.", ". Any news?", ". What now?"]


def tickets(seed: int) -> Iterator[tuple[str, str]]:
    """Yield a ticket's text and its team, without end. No text comes twice."""
    chance, seen = random.Random(seed), set()
    while True:
        team = chance.choice(list(PROBLEMS))
        problem = chance.choice(PROBLEMS[team]).format(item=chance.choice(ITEMS), number=chance.randrange(10, 99))
        text = chance.choice(OPENINGS) + problem + chance.choice(CLOSINGS)
        if text not in seen:
            seen.add(text)
            yield text[0].upper() + text[1:], team
