from typing import Annotated, Literal

import typer

from hushgrid.deployment_options import PartyDir


def run(
    party: Annotated[Literal["meter", "operator"], typer.Argument(case_sensitive=False)],
    folder: PartyDir,
    *,
    key_bits: Annotated[int, typer.Option(metavar="B", help="The operator's key size.")] = 3072,
) -> None:
    """Make a party's keys where they will stay, and say what to hand over.

    Run again, it prints a meter's public key, or adds a new Paillier key to an operator's.
    """
    from hushgrid.provisioning.roles import require_role
    from hushgrid_protocol.folders import Folder
    from hushgrid_protocol.keys import Identity

    if Folder(folder).identity_file.exists():
        require_role(Folder(folder), party)
    if party == "operator":
        from hushgrid_operator.folder import OperatorFolder
        from hushgrid_protocol.settings import Settings

        operator = OperatorFolder(folder)
        operator.make_keys(Settings.checked({"key_bits": key_bits}).key_bits)
        print(operator.public_file)
        return
    from hushgrid_meter.floor import PrivacyFloor
    from hushgrid_meter.folder import MeterFolder

    meter = MeterFolder(folder)
    if not meter.identity_file.exists():
        Identity.generate().write(meter.identity_file)
    meter.offer_floor(PrivacyFloor())
    print(meter.identity.exchange.hex())
