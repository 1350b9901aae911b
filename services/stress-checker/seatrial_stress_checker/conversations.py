"""What the check says to a model. The texts are model-written."""

from seatrial_common.contract.predict import ChatMessage, PredictRequest

_OPENINGS = (
    ("Maren", "keeps a lighthouse and loves visitors", "Mind the step, it is wet.", "How long have you lived here?"),
    ("Tobias", "is a baker who talks while he kneads", "The first loaves are out.", "What would you recommend?"),
    ("Ines", "guides walkers through the mountains", "We leave at dawn.", "What should I pack?"),
    ("Kofi", "repairs old radios", "This one is from 1958.", "Can you make it play again?"),
    ("Yuna", "is a night-shift astronomer", "The clouds have cleared at last.", "What are we looking at tonight?"),
)

CONVERSATIONS = tuple(
    PredictRequest(
        memory=f"{name} {persona}.",
        prompt=f"{name} is talking with a guest.",
        chat_history=[ChatMessage(sender=name, message=greeting), ChatMessage(sender="user", message=question)],
        bot_name=name,
        user_name="You",
        no_cache=True,
    )
    for name, persona, greeting, question in _OPENINGS
)
