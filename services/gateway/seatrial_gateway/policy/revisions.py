"""Decides what the stored policy becomes after an update. Nothing here does I/O."""

from seatrial_common.contract.inbound import InvalidInputError
from seatrial_common.contract.policy import PATHS, Policy, PolicyState, PolicyUpdate
from seatrial_common.contract.providers import Provider
from seatrial_common.contract.webhooks import Webhook
from seatrial_common.errors import SubmissionError


def revised(stored: Policy, current: PolicyState, update: PolicyUpdate) -> Policy:
    """Return the policy to store. `current` is the stored one with the variables' values in place.

    An update may leave out a part that a variable sets, and what is stored for it then stays. It may also repeat the
    variable's value. That value is then stored, so that nothing changes when the variable is removed.
    """
    if update.revision not in (None, current.revision):
        raise stale_revision(update.revision, current.revision)
    wanted = Policy(
        **{**vars(update), "webhooks": _webhooks(update, current), "providers": _providers(update, current)}
    )
    kept = {}
    for name, path in PATHS.items():
        if not (variable := current.overridden.get(path)):
            continue
        if name in update.given_parts and wanted.parts[name] != current.parts[name]:
            message = f"{path} is set by the variable {variable}, which wins over the policy."
            remedy = "Leave that part out, or remove the variable and restart the services that have it."
            raise SubmissionError("set_by_variable", message, remedy)
        lacks_secrets = name == "webhooks" and not all(each.receiver for each in update.webhooks.values())
        if name == "providers":
            lacks_secrets = any(
                each.fingerprint and not update.providers[key].key for key, each in wanted.providers.items()
            )
        if name not in update.given_parts or lacks_secrets:
            kept[name] = stored.parts[name]
    return wanted.with_parts(kept)


def stale_revision(given: int | None, current: int) -> SubmissionError:
    message = f"The update is based on revision {given}, and the policy is at revision {current}."
    return SubmissionError("stale_revision", message, "Make your change again on what `seatrial policy show` prints.")


def _webhooks(update: PolicyUpdate, current: Policy) -> dict[str, Webhook]:
    """Return the update's receivers without their secrets."""
    webhooks = {}
    for name, given in update.webhooks.items():
        known = current.webhooks.get(name)
        if receiver := given.receiver:
            webhooks[name] = receiver.without_secrets()
        elif known and given.fingerprint in (None, known.fingerprint):
            webhooks[name] = Webhook(events=given.events, fingerprint=known.fingerprint)
        else:
            cause = "those that are stored have another fingerprint" if known else "none are stored for it"
            raise InvalidInputError(f"webhooks.{name}: give its url and secret, because {cause}")
    return webhooks


def _providers(update: PolicyUpdate, current: Policy) -> dict[str, Provider]:
    """Return the update's providers without their keys. A stored key stays only with the URL that it was given for."""
    providers = {name: given.without_secrets() for name, given in update.providers.items()}
    for name, given in update.providers.items():
        known = current.providers.get(name)
        stored = known.fingerprint if known else None
        if given.api_key is not None or given.secret or not (stored or given.fingerprint):
            continue
        if known and known.url != given.url:
            raise InvalidInputError(f'providers.{name}: give its api_key, or "" for none, because its url has changed')
        if given.fingerprint not in (None, stored):
            cause = "the one that is stored has another fingerprint" if stored else "none is stored for it"
            raise InvalidInputError(f"providers.{name}: give its api_key, because {cause}")
        providers[name] = providers[name].model_copy(update={"fingerprint": stored})
    return providers
