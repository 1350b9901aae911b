"""`seatrial render`, which prints the Kubernetes manifests that a submission would get."""

import json
from pathlib import Path
from typing import Annotated

import typer

from seatrial_cli.commands.bodies import single_object, submission_bodies
from seatrial_cli.commands.options import File, Hardware, Params, Profile, Repo, Revision, RewardRepo, TokenSecret
from seatrial_common.contract import names
from seatrial_common.contract.events import StageName
from seatrial_common.contract.inbound import InvalidInputError
from seatrial_common.contract.results import QuantizeResult
from seatrial_common.contract.submission import Created, Submission
from seatrial_common.errors import SubmissionError
from seatrial_common.settings import load
from seatrial_deployment_manager.settings import ManagerSettings
from seatrial_deployment_manager.validation import CreatedMessage
from seatrial_quantizer.settings import QuantizerSettings
from seatrial_runtimes.kubernetes import manifests
from seatrial_runtimes.kubernetes.modes import check_kserve_mode
from seatrial_runtimes.specs import service_spec, workload_of


def render(
    repo: Repo = None,
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", help="The namespace. By default SEATRIAL_NAMESPACE.")
    ] = None,
    mode: Annotated[str | None, typer.Option(help="KServe's Standard or Knative mode, or None.")] = None,
    hardware: Hardware = None,
    profile: Profile = None,
    revision: Revision = None,
    param: Params = None,
    reward_repo: RewardRepo = None,
    hf_token_secret: TokenSecret = None,
    file: File = None,
) -> None:
    """Print a submission's Job and its two servers as YAML, without a cluster."""
    import yaml

    from seatrial_quantizer.stages.specs import quantize_request, quantizer_spec

    settings = load(QuantizerSettings, namespace=namespace, kserve_mode=mode)
    check_kserve_mode(settings)
    fields = {"hardware": hardware, "profile": profile, "revision": revision, "hf_token_secret": hf_token_secret}
    bodies, _ = submission_bodies(file, repo, reward_repo, param, fields)
    submission = _accepted_submission(single_object(bodies, file or Path()))
    machine = settings.profile(submission.hardware)

    request = quantize_request(submission, 1, machine, settings)
    planned = QuantizeResult(
        artifact_uri=request.destination, commit=None, profile=request.profile, source_bytes=0, bytes=0
    )
    documents = [manifests.job(quantizer_spec(submission, 1, machine, request), settings)]
    for stage in (StageName.DEPLOY, StageName.PROFILE):
        spec = service_spec(submission, workload_of(submission, 1, stage), machine, planned)
        documents += [manifests.server(spec, settings), *(each for _, each in manifests.companions(spec, settings))]
    # Through JSON, so that a part which two places share is written twice and not as a YAML anchor.
    print(yaml.safe_dump_all(json.loads(json.dumps(documents)), sort_keys=False, width=2**20), end="")


def _accepted_submission(body: object) -> Submission:
    """Validate a submission's body, and return it as the manager would accept it for a repo's first version."""
    settings = load(ManagerSettings)
    try:
        created = CreatedMessage.parse(json.dumps(body).encode(), settings).valid()
        if not isinstance(created, Created):
            raise InvalidInputError("members: a blend has no manifests")
        if created.provider:
            raise InvalidInputError("provider: a hosted model has no manifests")
    except InvalidInputError as faults:
        raise SubmissionError("invalid_submission", str(faults), "Correct the fields that the message names.") from None
    return created.accepted(names.submission_id(created.source, 1), "rendered", settings.hardware, 0)
