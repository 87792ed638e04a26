"""The published vectors hold for the product, and for a meter written from docs/protocol.md."""

import hashlib
import hmac
import json
import struct
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

from hushgrid_protocol.envelopes import Kind, verified
from hushgrid_protocol.errors import InvalidMessage
from hushgrid_protocol.frames import MAC_BYTES, open_frame, read_header, report_mac
from hushgrid_protocol.keys import Identity
from hushgrid_protocol.messages import Ack
from hushgrid_protocol.packing import unpack_load, unpack_report
from hushgrid_protocol.paillier import PrivateKey
from hushgrid_protocol.terms import Deployment, Terms

VECTORS = json.loads((Path(__file__).parents[2] / "docs" / "protocol-vectors.json").read_text())
DEPLOYMENT = Deployment.model_validate_json(json.dumps(VECTORS["deployment"]))
TERMS = Terms.model_validate_json(json.dumps(VECTORS["terms"]))
SEEDS = {party: bytes.fromhex(seed) for party, seed in VECTORS["seeds"].items()}
SEAL_KEY, DIGEST = bytes.fromhex(VECTORS["seal_key"]), bytes.fromhex(VECTORS["terms_digest"])


def hkdf(secret, purpose):
    extracted = hmac.digest(bytes(32), secret, "sha256")
    return hmac.digest(extracted, b"hushgrid/1/" + purpose + b"\x01", "sha256")


def shared_key(party, purpose):
    own = X25519PrivateKey.from_private_bytes(hkdf(SEEDS["meter"], b"exchange"))
    peer = X25519PublicKey.from_public_bytes(
        bytes.fromhex(VECTORS["deployment"][party]["exchange"])
    )
    return hkdf(own.exchange(peer), purpose)


@pytest.mark.parametrize("vector", VECTORS["frames"])
def test_a_meter_written_from_the_manual_makes_the_same_frame(vector):
    key, channel, values = VECTORS["terms"]["paillier"], vector["channel"], vector["values"]
    terms = f"{VECTORS['deployment']['id']}|{key['n']}|{key['hs']}|24|40|900|40|laplace|local|125"
    digest, n, hs = hashlib.sha256(terms.encode()).digest(), int(key["n"], 16), int(key["hs"], 16)
    plain = [value * 2**24 + 1 for value in values]
    if channel:
        plain = [sum(slot * 2 ** (40 * i) for i, slot in enumerate([len(values), *values]))]
    body = b"".join(
        ((1 + m * n) * pow(hs, int(r, 16), n * n) % (n * n)).to_bytes(512)
        for m, r in zip(plain, vector["r"], strict=True)
    )
    where = vector["meter"], vector["interval"]
    if channel:
        covered = digest + struct.pack(">BII", channel, *where) + body
        body += hmac.digest(shared_key("operator", b"report"), covered, "sha256")[:16]
    header = struct.pack(">BBHHIII", 1, channel, vector["epoch"], len(plain), *where, 0)
    nonce = bytes.fromhex(vector["nonce"])
    sealed = ChaCha20Poly1305(shared_key("aggregator", b"seal")).encrypt(
        nonce, body, header + digest
    )

    assert (header + nonce + sealed).hex() == vector["frame"]


def test_the_product_reads_the_valid_frames():
    meter = Identity(seed=SEEDS["meter"]).exchange
    assert Identity(seed=SEEDS["aggregator"]).shared_key(meter, "seal") == SEAL_KEY
    assert TERMS.digest(DEPLOYMENT, "") == DIGEST
    private = PrivateKey(TERMS.key, int(VECTORS["p"], 16), int(VECTORS["q"], 16))
    load, report = (
        open_frame(bytes.fromhex(v["frame"]), SEAL_KEY, DIGEST) for v in VECTORS["frames"]
    )
    ciphertexts, mac = report[:-MAC_BYTES], report[-MAC_BYTES:]
    mac_key = Identity(seed=SEEDS["operator"]).shared_key(meter, "report")

    assert unpack_load(*private.decrypt(TERMS.key.ciphertexts_from_bytes(load).sum())) == (85, 2)
    assert unpack_report(private.decrypt(TERMS.key.ciphertexts_from_bytes(ciphertexts))) == (2, 1)
    assert report_mac(mac_key, DIGEST, 4, 7, VECTORS["frames"][1]["interval"], ciphertexts) == mac


@pytest.mark.parametrize("vector", VECTORS["invalid_frames"], ids=lambda vector: vector["fault"])
def test_the_product_refuses_the_invalid_frames(vector):
    frame = bytes.fromhex(vector["frame"])

    with pytest.raises(InvalidMessage, match=vector["reason"]):
        read_header(frame)
        open_frame(frame, SEAL_KEY, DIGEST)


def test_the_acknowledgement_reads_the_same_by_the_manual_and_by_the_product():
    vector = VECTORS["ack"]
    message = bytes.fromhex(vector["message"])
    signer = Ed25519PublicKey.from_public_bytes(DEPLOYMENT.aggregator.verify)

    signer.verify(message[-64:], DEPLOYMENT.id + message[:-64])
    ack = Ack.decode(verified(Kind.ACK, message, DEPLOYMENT))

    expected = (1, 16, 0, 2, 0, 2, 0, *vector["meters"], *vector["marks"])
    assert struct.unpack(">BBBHIIq4I", message[:-64]) == expected
    assert (ack.meters.tolist(), ack.marks.tolist()) == (vector["meters"], vector["marks"])
