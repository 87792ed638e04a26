"""Telling whose folder a path is, so that a slip of the hand changes nothing."""

import os
from typing import Literal

from hushgrid_operator.folder import OperatorFolder
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.folders import Folder

Role = Literal["aggregator", "operator", "meter"]


def role_of(folder: Folder) -> Role:
    """It also knows a folder that `keygen` made, before there is a deployment."""
    public = folder.identity.public
    if not folder.deployment_file.exists():
        return "operator" if OperatorFolder(folder.path).public_file.exists() else "meter"
    if public == folder.deployment.aggregator:
        return "aggregator"
    return "operator" if public == folder.deployment.operator else "meter"


def aggregator_beside(operator: Folder) -> Folder | None:
    """Return the same deployment's aggregator, if its folder is still where `init` put it."""
    aggregator = Folder(operator.path.resolve().parent / "aggregator")
    files = aggregator.identity_file, aggregator.deployment_file, operator.deployment_file
    there = all(os.access(file, os.R_OK) for file in files)
    return aggregator if there and aggregator.deployment == operator.deployment else None


def require_role(folder: Folder, role: Role) -> None:
    if role_of(folder) != role:
        raise InputError(f"{folder.path} does not hold the {role}'s key; name the {role}'s folder")
