"""The doctor's checks of this machine's GPUs: the driver against vLLM's CUDA build, and what each GPU can serve."""

import re
import shlex
import subprocess
from dataclasses import replace

from seatrial_common.contract.profiles import Profile
from seatrial_common.errors import FinalError
from seatrial_common.settings import HardwareSettings, load
from seatrial_runtimes.gpus import local_gpus

_LEAST_DRIVERS = {11: 450, 12: 525, 13: 580}
"""The oldest driver for each major version of CUDA, from NVIDIA's "Minor Version Compatibility"."""
_FIRST_VLLM_ON_CUDA_13 = (0, 20)
"""A build's version names its CUDA, as in 0.35.0+cu129, unless that is the default one. Before this, that was 12."""
_VLLM_VERSION = re.compile(r"^(\d+)\.(\d+)[^\s+]*(?:\+(\S+))?$", re.MULTILINE)
_TIMEOUT = 180
"""vLLM imports nearly all of itself before it prints its version."""


def check_driver() -> str:
    """Check that NVIDIA's driver is new enough for the CUDA of vLLM, and for that of Seatrial's own torch."""
    if not (hardware := load(HardwareSettings).default_profile).num_gpus:
        return "Not checked, since the default hardware profile has no GPU. Set SEATRIAL_HARDWARE=gpu to check it"
    import torch

    output = _ask_nvidia_smi("driver_version")
    if not (driver := re.search(r"^(\d+)\.[\d.]+$", output, re.MULTILINE)):
        raise FinalError("no_driver", f"nvidia-smi names no driver: {output.strip()}", "Install NVIDIA's driver.")
    builds = dict([_vllm_build()] if hardware.engine == "vllm" else [])
    if torch.version.cuda:
        builds[f"Seatrial's torch {torch.__version__}"] = int(torch.version.cuda.partition(".")[0])
    for name, cuda in builds.items():
        if cuda not in _LEAST_DRIVERS:
            return f"Not checked, since {name} is built for CUDA {cuda}, whose oldest driver is not known"
        if int(driver[1]) < (least := _LEAST_DRIVERS[cuda]):
            message = f"{name} is built for CUDA {cuda}, which needs driver {least}, and the driver is {driver[0]}."
            raise FinalError("driver_too_old", message, "Upgrade the driver, or install a build for an older CUDA.")
    return f"NVIDIA's driver {driver[0]}" + "".join(f"; {name} for CUDA {cuda}" for name, cuda in builds.items())


def check_gpus() -> str:
    """List the profiles that vLLM can serve on each GPU. GPUs that are alike are listed once."""
    hardware = load(HardwareSettings).default_profile
    names = dict(re.findall(r"^(GPU-\S+), (.+)$", _ask_nvidia_smi("uuid,name"), re.MULTILINE))
    found = [
        (f"{names.get(gpu.uuid, gpu.uuid)} ({gpu.memory / 2**30:.0f} GiB)", gpu.capability) for gpu in local_gpus()
    ]
    message = " ".join(
        f"{found.count((name, capability))} x {name}: {_describe_profiles(capability)}."
        for name, capability in dict.fromkeys(found)
    )
    if hardware.num_gpus and not found:
        message = "nvidia-smi lists no GPU that this process may use."
        raise FinalError("no_cuda", message, "See what nvidia-smi prints, and what CUDA_VISIBLE_DEVICES leaves.")
    # The preflight goes by the oldest GPU, so one that is too old has every submission refused.
    if hardware.num_gpus and hardware.engine == "vllm" and not all(servable_profiles(each) for _, each in found):
        remedy = "Leave the GPUs that are too old out of CUDA_VISIBLE_DEVICES, or set SEATRIAL_HARDWARE=cpu."
        raise FinalError("unsupported_by_gpu", message, remedy)
    return message or "Not checked, since nvidia-smi lists no GPU that this process may use"


def servable_profiles(capability: float | None, model_type: str = "llama") -> list[Profile]:
    """Return the profiles in which the preflight lets a dense model run on GPUs of that compute capability."""
    from seatrial_quantizer.preflight.dimensions import Dimensions
    from seatrial_quantizer.preflight.fit import ServingSetup

    model = Dimensions.of({"model_type": model_type}, {}, 0)
    setup = ServingSetup(model, Profile.NONE, 1, None, context=0, reward_bytes=0, capability=capability)
    return [profile for profile in Profile if replace(setup, profile=profile).has_kernels]


def _describe_profiles(capability: float | None) -> str:
    if capability is None:
        return "its compute capability is unknown"
    if not (profiles := servable_profiles(capability)):
        return f"compute capability {capability} is too old for vLLM"
    for_gemma = servable_profiles(capability, "gemma3")
    exception = "" if for_gemma == profiles else f" (some families, such as Gemma 3, only {', '.join(for_gemma)})"
    return f"compute capability {capability} serves {', '.join(profiles)}{exception}"


def _vllm_build() -> tuple[str, int]:
    """Return the name of the vLLM that predictors start, and the major version of the CUDA that it is built for."""
    from seatrial_predictor.settings import PredictorSettings

    command = [*shlex.split(load(PredictorSettings).vllm_command), "--version"]
    remedy = "Install a build of vLLM for CUDA, and set SEATRIAL_VLLM_COMMAND."
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=_TIMEOUT)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise FinalError("vllm_missing", f"vLLM cannot be run: {error}", remedy) from None
    if done.returncode or not (version := _VLLM_VERSION.search(done.stdout)):
        last_line = (done.stderr.strip() or done.stdout.strip()).rpartition("\n")[2]
        raise FinalError("vllm_broken", f"`{shlex.join(command)}` prints no version: {last_line}", remedy)
    name = f"vLLM {version[0]}"
    variant = version[3] or ""
    if re.search(r"cpu|rocm|xpu|tpu", variant):
        raise FinalError("vllm_broken", f"{name} is not built for CUDA.", remedy)
    if cuda := re.search(r"cu(\d\d)\d", variant):
        return name, int(cuda[1])
    return name, 13 if (int(version[1]), int(version[2])) >= _FIRST_VLLM_ON_CUDA_13 else 12


def _ask_nvidia_smi(fields: str) -> str:
    command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader,nounits"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=_TIMEOUT)
    return done.stdout + done.stderr
