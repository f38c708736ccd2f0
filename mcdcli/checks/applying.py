"""Reads the mean and covariance that `calibrate --novelty` stored beside a policy."""

import hashlib
import io

import numpy as np

from mcdcli.checks.novelty import Novelty
from mcdcli.errors import McdcliError
from mcdcli.settings import Policy


def load_novelty(policy: Policy | None) -> Novelty | None:
    if policy is None or policy.novelty_file is None:
        return None
    remedy = "Put the file that calibrate wrote beside the policy, or run mcdcli calibrate again."
    try:
        data = policy.novelty_file.read_bytes()
    except OSError as error:
        raise McdcliError(
            f"The policy needs {policy.novelty_file}, which cannot be read: {error.strerror}. {remedy}"
        ) from error
    if hashlib.sha256(data).hexdigest() != policy.novelty_hash:
        raise McdcliError(f"{policy.novelty_file} is not the file that the policy was made with. {remedy}")
    with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
        return Novelty(arrays["mean"], arrays["covariance"])
